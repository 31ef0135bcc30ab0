"""Tables and sentences about a fit."""
