"""A run on disk or in memory: segments of draws, the checkpoint, run.h5 and the logs."""

from ptmpi.storage.folder_run import open_run
from ptmpi.storage.folder_store import open_store
from ptmpi.storage.info import RunInfo
from ptmpi.storage.logs import ChainLog, chain_logs
from ptmpi.storage.run import StoredRun, memory_run
from ptmpi.storage.store import Batch, Store

__all__ = ["Batch", "ChainLog", "RunInfo", "Store", "StoredRun", "chain_logs", "memory_run", "open_run", "open_store"]
