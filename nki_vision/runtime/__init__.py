"""Choose a backend, and launch, price or time a plan on it."""

from nki_vision.runtime.backends import price
from nki_vision.runtime.device import compile_seconds, launching
from nki_vision.runtime.dispatch import current_target, dry_run, is_diverted, launch, recording
from nki_vision.runtime.errors import NeuronError
from nki_vision.runtime.host import current_backend
from nki_vision.runtime.profiling import Profile, profile
from nki_vision.runtime.sdk import sdk_kernel, sdk_launch
from nki_vision.runtime.timing import Latency, timed
