"""The parts of `to_inference_model`: tracing, translating ops, copying layers, and the check."""
