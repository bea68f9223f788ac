"""All that needs torch: loading models and data, enrolling a model, and making a request."""

from ..prover.fisher import Fisher
from .data_files import read_data
from .enrolling import Enrolled, enroll
from .inputs import InputSpec
from .methods import forget, make_state
from .models import Model, load_model, load_weights
from .released import Released, compare_accuracy
from .requesting import Requested, request
from .saving import load_release, save_weights
from .selecting import split

__all__ = [
    "Enrolled",
    "Fisher",
    "InputSpec",
    "Model",
    "Released",
    "Requested",
    "compare_accuracy",
    "enroll",
    "forget",
    "load_model",
    "load_release",
    "load_weights",
    "make_state",
    "read_data",
    "request",
    "save_weights",
    "split",
]
