"""Turning a `Table` of any format into transitions. `to_transitions.read_table` shows the stages."""
