"""An example of each way to extend capsx."""
