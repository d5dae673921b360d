"""Stepping many copies of an environment together, in this process or in workers."""
