"""Border's files and policy export."""
