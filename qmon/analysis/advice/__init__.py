"""Bottlenecks, predictions and the advice drawn from them."""
