"""All that needs torch: loading models and data, enrolling a model, and making a request."""

from ..prover.fisher import Fisher
from .checking import AccuracyCheck
from .data_files import read_data
from .enrolling import Enrolled, enroll
from .inputs import InputSpec
from .methods import forget, make_state
from .models import Model, load_model, load_weights
from .released import Released
from .requested import Requested
from .requesting import request
from .saving import load_release, released_model, save_weights
from .selecting import split

__all__ = [
    "AccuracyCheck",
    "Enrolled",
    "Fisher",
    "InputSpec",
    "Model",
    "Released",
    "Requested",
    "enroll",
    "forget",
    "load_model",
    "load_release",
    "load_weights",
    "make_state",
    "read_data",
    "released_model",
    "request",
    "save_weights",
    "split",
]
