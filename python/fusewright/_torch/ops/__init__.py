"""The definitions behind `fusewright.ops`."""
