"""Jobs on a Dask cluster. The same functions run them here when there is none."""

import ipaddress
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from urllib.parse import urlsplit

from ..circuits.errors import Error, InputError
from ..circuits.jobs import windowed

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_client: ContextVar[Any] = ContextVar("client", default=None)
_WAIT_SECONDS = 30


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Run proof parts, shadow models and SISA's shards on this scheduler's workers.

    They see private weights and data, so only a loopback address may go without TLS. Certificates
    come from Dask's own configuration.
    """
    if address is None:
        yield
        return
    client, allowed = _connect(address)
    token = _client.set((client, allowed))
    try:
        yield
    finally:
        _client.reset(token)
        client.close()


def elsewhere(
    work: Callable[[_Job], _Result],
    jobs: Iterable[_Job],
    here: Callable[[Callable[[_Job], _Result], Iterable[_Job]], Iterator[_Result]] = map,
) -> Iterator[_Result]:
    """`map` on the cluster, which repeats the jobs of a worker that dies. With none, `here`."""
    if (connected := _client.get()) is None:
        yield from here(work, jobs)
        return
    from distributed import KilledWorker

    client, allowed = connected

    def submit(job: _Job) -> Any:
        return client.submit(_run, _Sealed(work, job), pure=False, workers=allowed)

    try:
        yield from windowed(submit, jobs, 2 * max(sum(client.nthreads().values()), 1))
    except (KilledWorker, CancelledError, ConnectionError, TimeoutError) as error:
        raise Error(
            f"the cluster failed ({type(error).__name__}); see its workers' logs"
        ) from error


class _Sealed:
    """Dask logs the arguments of a task that fails, so these have no text."""

    def __init__(self, work: Callable[[Any], Any], job: object) -> None:
        self.work, self.job = work, job


def _run(task: _Sealed) -> Any:
    return task.work(task.job)


def _connect(address: str) -> tuple[Any, list[str] | None]:
    """A client, and the only workers that may have jobs: others might join later without TLS."""
    secure = _check_address(address)
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'zkunlearn[cluster]'") from None
    try:
        security = distributed.Security(require_encryption=secure)
        if secure and not (security.tls_ca_file and security.tls_client_cert):  # pyright: ignore[reportAttributeAccessIssue]
            raise InputError(
                "set distributed.comm.tls's ca-file and client in Dask's configuration"
            )
        client = distributed.Client(
            address,
            timeout=_WAIT_SECONDS,
            security=security,
            set_as_default=False,
            direct_to_workers=False,
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot reach the scheduler at {address}: {error}") from None
    try:
        client.wait_for_workers(1, timeout=_WAIT_SECONDS)
        workers: Any = client.nthreads()
        allowed = {w if _check_address(w) else str(urlsplit(w).hostname) for w in workers}
    except BaseException as error:
        client.close()
        if isinstance(error, TimeoutError):
            raise InputError(f"the scheduler at {address} has no workers") from None
        raise
    return client, None if secure else sorted(allowed)


def _check_address(address: str) -> bool:
    """Whether it is one of TLS. Any other must be on this machine."""
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme == "tls":
            return True
        if parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_loopback:
            return False
    except ValueError:
        pass
    raise InputError(
        f"workers see private weights, so {address} must be a tls:// or a loopback address"
    )
