"""Compiling, threads, devices, packing, shards and streaming. It knows no statistics."""
