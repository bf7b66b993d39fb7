"""Trouble with the Neuron SDK or device."""


class NeuronError(RuntimeError):
    """The SDK or the device cannot run a call. The message names the cause and what to do."""
