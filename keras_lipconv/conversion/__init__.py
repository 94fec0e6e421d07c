"""Making a trained model smaller: its layers in factored forms, fitted to their old outputs."""
