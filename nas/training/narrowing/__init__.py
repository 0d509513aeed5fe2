"""Narrowing a network while it trains, until it is within a budget."""
