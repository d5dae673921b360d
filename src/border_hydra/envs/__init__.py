"""Building environments, describing their spaces and stepping them."""
