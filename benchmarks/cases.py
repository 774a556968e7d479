"""The table of everything that is timed, and the targets that each case is held to.

A case with peers and no `speedup` has the general target: twice the speed of its fastest peer if
that takes over 50 ms, and otherwise at most 1 ms behind it. GPU targets are for an H100.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import inf
from typing import Any, NamedTuple


class Case(NamedTuple):
    group: str
    task: str  # A key of `ours.OURS`.
    data: str  # A name that `datasets.load` takes.
    n: int  # Rows in each problem, on average if they are ragged.
    k: int
    interface: str = "NumPy"  # See `interfaces`.
    problems: int = 1
    dtype: str = "float32"  # On a GPU, for every library.
    device: str = "cpu"
    weighted: bool = False
    options: Mapping[str, Any] = {}  # Keywords for every library.
    ours: Mapping[str, Any] = {}  # Keywords for gpuseed alone.
    environment: Mapping[str, str] = {}

    peers: tuple[str, ...] | None = None  # None is the task's usual peers, to find the fastest.
    base: Case | None = None  # Another call of gpuseed, timed beside this one.
    budget: float = 2  # Seconds for one run of a peer. A longer one is extrapolated from smaller k.
    turns: int = 3
    slow: bool = False  # It takes minutes, and runs only with --slow.

    speedup: Mapping[str, float] = {}  # The least speed, as a multiple of each named peer's.
    max_excess: float = inf  # Inertia above those peers', in percent.
    max_seconds: float = inf
    max_slowdown: float = inf  # Time as a multiple of the base's, with `slack` seconds added.
    slack: float = 0
    max_megabytes: float = inf
    max_memory_ratio: float = inf  # Over the base, or else over the peer.

    @property
    def name(self) -> str:
        words = [self.group, self.device, self.task, self.data, f"n={self.n}", f"k={self.k}"]
        words += [f"B={self.problems}"] * (self.problems > 1) + [self.interface]
        words += [self.dtype] * (self.dtype != "float32")
        return " ".join(words + [f"{a}={b}" for a, b in {**self.options, **self.ours}.items()])

    def beside(self, speedup: Mapping[str, float], *others: str, **fields: Any) -> Case:
        """This case with a target against some peers, and with other peers timed too."""
        return self._replace(speedup=speedup, peers=(*speedup, *others), **fields)

    def varied(self, max_slowdown: float, **fields: Any) -> Case:
        """A variation of this case, with this one as its base."""
        return self._replace(base=self, max_slowdown=max_slowdown, **fields)


MILLION = 1_000_000
SEEDERS = "afkmc2", "kmeanspp", "greedy"
TASKS = (*SEEDERS, "kmc2", "assign", "top", "distances", "lloyd", "fit")
NO_LABELS = {"compute_labels": False}
SKLEARN, AFKMC2, NUMPY = "scikit-learn", "faiss AFK-MC²", "NumPy loop"


def headline() -> Iterator[Case]:
    sift = Case("headline", "fit", "sift", MILLION, 4096, budget=inf)
    yield sift.beside({"faiss": 20}, max_excess=-0.2)
    yield sift.beside({"SuperKMeans": 1.5}, ours={"max_iter": 4, **NO_LABELS}, max_excess=0)
    yield sift.beside({AFKMC2: 35}, task="afkmc2")
    yield sift.beside({AFKMC2: 50}, "oneDAL", task="kmeanspp", budget=12)
    yield sift.beside({"oneDAL": 100}, task="greedy", max_excess=0, slow=True)


def clustering() -> Iterator[Case]:
    sift = Case("clustering", "fit", "sift", MILLION, 4096, peers=(), budget=inf)
    yield sift.beside({"faiss": 40}, ours={"max_iter": 20}, max_excess=0)
    yield sift._replace(ours={"max_iter": 4})
    for max_iter in 10, 20:
        yield sift._replace(ours={"max_iter": max_iter, **NO_LABELS})
    rivals = "faiss", "SuperKMeans, flat", "scikit-learn, random rows", "oneDAL, random rows"
    yield sift._replace(options={"max_iter": 10}, peers=rivals, slow=True)
    yield sift.beside({"faiss": 1}, k=128, max_excess=-0.5)
    few = {"max_iter": 4, **NO_LABELS}
    yield sift.beside({"SuperKMeans": 1.5}, k=16_384, ours=few, max_excess=0)
    yield sift.beside({"faiss": 8}, data="dinov2", n=200_000, k=1024, max_excess=-2.5)


def seeding() -> Iterator[Case]:
    sift = Case("seeding", "afkmc2", "sift", MILLION, 256, budget=12)
    for k, goal in (64, 1), (256, 1.3), (1024, 6), (16_384, 60):
        yield sift.beside({AFKMC2: goal}, k=k)
    exact, greedy = sift._replace(task="kmeanspp"), sift._replace(task="greedy")
    yield exact.beside({"faiss": 75}, "oneDAL", "qkmeans")
    yield from (exact._replace(k=k, peers=("oneDAL", "qkmeans")) for k in (64, 1024, 16_384))
    yield greedy.beside({SKLEARN: 150, "oneDAL": 30})
    yield from (greedy._replace(k=k, peers=(SKLEARN, "oneDAL")) for k in (64, 1024))


def every_function(data: str, n: int, k: int, device: str = "cpu") -> Iterator[Case]:
    for task in TASKS:  # An extrapolated fit would have no inertia.
        yield Case("functions", task, data, n, k, device=device, budget=8 if task == "fit" else 2)


def functions() -> Iterator[Case]:
    for shape in [
        ("patches-16", 1000, 8),
        ("pixels", 100_000, 16),
        ("pixels", MILLION, 16),
        ("patches-48", 300_000, 32),
        ("patches-48", 300_000, 512),
        ("patches-1536", 20_000, 200),
        ("sift", 10_000, 100),
        ("sift", MILLION, 8),
        ("dinov2", 50_000, 50),
        ("dinov2", 20_000, 1000),
        # Nothing has been tuned on these.
        ("digits", 1797, 10),
        ("walks-256", 50_000, 64),
        ("lognormal-24", 200_000, 200),
    ]:
        yield from every_function(*shape)


def interfaces() -> Iterator[Case]:
    tasks = dict.fromkeys(["NumPy", "torch", "memmap", "batches", "Dask"], TASKS)
    tasks["KMeans"] = "assign", "distances", "lloyd", "fit"
    tasks["faiss.Kmeans"] = "assign", "top", "lloyd", "fit"
    tasks["command line"] = *SEEDERS, "kmc2", "fit"
    scripts = {"kmeanspp": ("faiss",), "greedy": ("oneDAL", NUMPY), "fit": ("faiss",)}
    rivals = {(task, "command line"): names for task, names in scripts.items()}
    rivals |= {(task, "faiss.Kmeans"): ("faiss",) for task in TASKS}
    rivals["fit", "KMeans"] = "oneDAL", SKLEARN
    for shape in ("sift", 2000, 16), ("patches-192", 50_000, 100):
        for task, kind in ((task, kind) for task in TASKS for kind in tasks if task in tasks[kind]):
            how = {"peers": rivals.get((task, kind)), "budget": 20 if task == "fit" else 2}
            yield Case("interfaces", task, *shape, kind, turns=2)._replace(**how)


def inputs() -> Iterator[Case]:
    slowdowns = dict.fromkeys(["uint8", "int16", "torch", "sliced columns", "big-endian"], 1.5)
    slowdowns |= dict.fromkeys(["float64", "int64"], 2.5)
    slowdowns |= dict.fromkeys(["float16", "torch bfloat16", "Fortran order", "DataFrame"], 4)
    for task, k in ("afkmc2", 1024), ("greedy", 256), ("assign", 256):
        plain = Case("inputs", task, "sift", MILLION, k, peers=())
        yield from (plain.varied(goal, interface=kind) for kind, goal in slowdowns.items())
        yield plain.varied(1.5, ours={"metric": "cosine"})
    for task in "afkmc2", "greedy", "assign", "fit":
        plain = Case("inputs", task, "sift", 100_000, 256, peers=())
        yield plain.varied(2, interface="batches of 32")
    read_first = Case("inputs", "greedy", "sift", 100_000, 256, "HDF5, read first", peers=())
    yield read_first.varied(1.5, interface="HDF5")


def batched() -> Iterator[Case]:
    codes = Case("batched", "fit", "sift", 65_536, 256, "subspaces", 16, budget=inf)
    quantizer = {"faiss ProductQuantizer": 2}
    yield codes.beside(quantizer, options={"max_iter": 25}, ours=NO_LABELS, max_excess=0)
    weights = Case("batched", "fit", "student-1", 4096, 16, "batched", 4096, weighted=True)
    yield weights.beside({SKLEARN: 10}, max_excess=0, budget=inf)
    for shape, problems in (("patches-8", 200, 4), 1000), (("walks-64", 2048, 64), 32):
        for task in *SEEDERS, "assign", "lloyd", "fit":
            yield from (Case("batched", task, *shape, i, problems) for i in ("batched", "ragged"))


def streams() -> Iterator[Case]:
    for data, n in ("sift", 100_000), ("dinov2", 50_000):
        for order in data, f"ordered-{data}":
            stream = Case("streams", "partial_fit", order, n, 1000, budget=inf, max_excess=0)
            for size in 1000, 10_000:
                yield stream.beside({"MiniBatchKMeans": 2}, options={"batch_size": size})
    small = Case("streams", "partial_fit", "walks-32", 10_000, 10, options={"batch_size": 1000})
    yield from (small._replace(interface=kind) for kind in ("NumPy", "torch"))


def sparse() -> Iterator[Case]:
    text = Case("sparse", "fit", "tfidf", 10_000, 20, "sparse", peers=(SKLEARN,), budget=inf)
    fit = text.beside({SKLEARN: 0.5}, max_memory_ratio=2)
    yield from (fit, fit._replace(k=100), fit._replace(data="tfidf32"), fit._replace(data="hashed"))
    for task in *SEEDERS, "assign", "distances", "lloyd":
        yield text._replace(task=task)
    yield text._replace(task="partial_fit", peers=None, options={"batch_size": 1000})


def special() -> Iterator[Case]:
    """Shapes that one function has a target for."""
    assign = Case("special", "assign", "sift", MILLION, 4096, budget=inf)
    yield assign.beside({"faiss": 4})
    yield assign.beside({"faiss": 3}, data="dinov2", n=200_000, k=1024)
    yield assign.beside({"faiss": 0.9}, data="gaussian-768", n=100_000, k=1024)
    avx2 = {"FAISS_OPT_LEVEL": "avx2", "FAISS_SIMD_LEVEL": "AVX2", "OPENBLAS_CORETYPE": "Haswell"}
    avx2 |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}
    yield assign.beside({"faiss": 0.9}, k=1024, interface="AVX2 only", environment=avx2)
    lloyd = assign._replace(task="lloyd", k=512, options={"max_iter": 20}, max_excess=0.05)
    yield lloyd.beside({"faiss": 2.5, SKLEARN: 2.5})
    yield assign.beside({"BLAS, k²·d": 0.6}, task="kmeanspp", k=65_536)
    greedy = assign._replace(task="greedy", max_excess=0, slow=True)
    for task in "afkmc2", "greedy":
        yield greedy.beside({"dask-ml": 20}, task=task, k=256, interface="Dask cluster")
    for task in *SEEDERS, "fit":
        yield Case("special", task, "gaussian-16", 1000, 10, turns=9).beside({SKLEARN: 1})
    for shape in [
        *(("sift", n, n) for n in (500, 5000)),
        ("pixels", 100_000, 1000),
        ("repeated-500", 100_000, 450),
        ("lognormal-38", 100_000, 200),
    ]:
        yield from (Case("hard", task, *shape).beside({NUMPY: 1 / 3}) for task in SEEDERS)


def growth() -> Iterator[Case]:
    """Ten times the job may take 12 times the memory, and 15 times as long: it outgrows caches."""
    for task in *TASKS, "partial_fit":
        usual = Case("growth", task, "patches-48", 50_000, 100, peers=(), max_memory_ratio=12)
        larger: list[dict[str, Any]] = [{"n": 500_000}, {"k": 1000}, {"data": "patches-480"}]
        yield from (usual.varied(15, **change) for change in larger)
        if task in (*SEEDERS, "assign", "lloyd", "fit"):
            batch = usual._replace(n=1000, k=16, interface="batched", problems=32)
            yield batch.varied(15, problems=320)


def resources() -> Iterator[Case]:
    start = Case("start-up", "afkmc2", "gaussian-128", 20_000, 256, "new process", peers=())
    yield start._replace(task="import", max_seconds=0.05)
    for task, goal in ("afkmc2", 8), ("fit", 20):
        yield start._replace(task=task, max_seconds=0.8)
        yield start._replace(task=task, interface="first process", max_seconds=goal)
    sift = Case("memory", "afkmc2", "sift", MILLION, 16_384, peers=(), max_megabytes=288)
    yield from (sift, sift._replace(task="kmeanspp"))
    yield sift._replace(task="greedy", k=1024, max_megabytes=314)
    # 100 bytes a row, and 144 for the compact copy.
    yield sift._replace(task="lloyd", k=1024, options={"max_iter": 4}, max_megabytes=244)
    mapped = sift._replace(k=4096, interface="uint8 memmap", max_megabytes=512)
    yield mapped.varied(12, n=10 * MILLION, slow=True)


def gpu() -> Iterator[Case]:
    sift = Case("seeding", "afkmc2", "sift", MILLION, 4096, "CuPy", device="cuda", budget=0.5)
    milliseconds = {
        "afkmc2": {256: 5, 1024: 10, 4096: 20, 16_384: 20},
        "kmeanspp": {256: 2, 4096: 5, 65_536: 150},
        "greedy": {256: 10},
    }
    for task, goals in milliseconds.items():
        yield from (sift._replace(task=task, k=k, max_seconds=goals[k] / 1e3) for k in goals)
    yield sift.beside({"torch loop": 20}, task="greedy", max_seconds=0.15)
    yield sift._replace(group="start-up", interface="first process", peers=(), max_seconds=5)

    large = sift._replace(group="large", interface="torch", n=10 * MILLION, k=20_000)
    large = large._replace(dtype="bfloat16", budget=5)
    yield large._replace(task="assign", max_seconds=2 * large.n * large.k * 128 / 400e12)
    yield large._replace(task="fit", ours={"max_iter": 20}, peers=(), max_seconds=0.6)
    halves = large._replace(dtype="float16")
    heads = halves._replace(task="fit", n=75_600, k=1000, interface="batched", problems=32)
    yield heads.beside({"flash-kmeans": 2}, options={"max_iter": 20})
    yield halves._replace(data="patches-768", k=65_536, peers=(), max_seconds=0.5)

    small = sift._replace(group="inputs", n=10_000, k=8, peers=())
    yield small.varied(1, slack=200e-6, interface="torch")
    streamed = small._replace(task="kmeanspp", n=8 * MILLION, k=2, interface="NumPy")
    yield streamed.beside({"pinned copy": 0.8})
    for shape in ("sift", MILLION, 1024), ("patches-48", 300_000, 32), ("sift", 2000, 16):
        cases = every_function(*shape, "cuda")
        yield from (case._replace(interface="CuPy", budget=0.5) for case in cases)
    fit = sift._replace(group="interfaces", task="fit", n=200_000, k=256)
    for kind in "torch", "NumPy", "memmap", "batches", "KMeans", "faiss.Kmeans", "command line":
        yield fit._replace(interface=kind)
    yield fit._replace(task="partial_fit")
    yield from (
        fit._replace(n=2000, k=16, problems=256, interface=i) for i in ("batched", "ragged")
    )


GROUPS = headline, clustering, seeding, special, functions, interfaces, inputs, batched, streams
CASES = [case for group in (*GROUPS, sparse, growth, resources, gpu) for case in group()]
