"""What goes into a paper: every method on every task, as a table and two figures."""
