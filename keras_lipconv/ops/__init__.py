"""Pure tensor functions under the layers. Images here are always channels-last."""
