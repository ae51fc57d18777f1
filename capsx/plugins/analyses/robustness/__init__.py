"""Accuracy under noise, blur, lower contrast and rotation."""
