"""A Dask cluster on the loopback interface, on free ports."""

from distributed import LocalCluster


def start_local_cluster(worker_count):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
