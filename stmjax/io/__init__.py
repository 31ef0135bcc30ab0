"""Tables, count files and archives."""
