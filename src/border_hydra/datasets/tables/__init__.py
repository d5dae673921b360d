"""From a table with a row for each step, in any format, to episodes and transitions."""
