"""The built-in analyses: the sections of `capsx.inspect`."""
