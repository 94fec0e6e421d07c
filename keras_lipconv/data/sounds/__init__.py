"""From sound files to waveforms of one rate and one length."""
