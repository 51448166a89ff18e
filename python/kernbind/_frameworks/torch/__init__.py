"""Ops in PyTorch. A call starts in call.py, or under a tracer in dynamo.py or fx.py."""
