"""Makes Python and PyTorch look as they do on a Mac. It changes a module as that loads, and imports none first."""

import functools
import os
import sys
from importlib.machinery import PathFinder

_CUDA_ONLY = ("_cuda_", "_Cuda", "_CUDAGraph", "_nccl_", "_MemPool")


@functools.cache
def _load_device(torch_folder: str) -> None:
    import ctypes
    import json

    folder = os.environ["SIMULATED_MAC_DEVICE"]
    with open(f"{folder}/kernels.json") as file:
        kernels = json.load(file)
    missing = kernels["missing"] + os.environ["SIMULATED_MAC_MISSING"].split(",")
    ctypes.CDLL(f"{torch_folder}/lib/libtorch_cpu.so")
    device = ctypes.CDLL(f"{folder}/device.so")
    device.simulated_mac_install_hooks()
    device.simulated_mac_install_operators(" ".join(missing).encode(), " ".join(kernels["whole"]).encode())
    ctypes.pythonapi.Py_AtExit(device.simulated_mac_halt)


def _torch_c(module) -> None:
    """The bindings that only a Mac's build has, in place of those that only a CUDA build has."""
    for name in [name for name in vars(module) if name.startswith(_CUDA_ONLY)]:
        delattr(module, name)
    module._has_cuda = module._has_cudnn = module._has_cusparselt = module._has_magma = False
    module._has_mps = True
    module._mps_get_name = lambda: "Apple M0"
    module._mps_get_core_count = lambda: 10
    module._mps_isCaptureEnabled = module._mps_has_mpp = lambda: False

    class StreamBase(module.Stream):
        def __new__(cls, **options):
            return super().__new__(cls, device="mps")

    module._MPSStreamBase = StreamBase
    module._mps_getCurrentStream = StreamBase
    module._mps_setStream = lambda stream: None


def _torch_version(module) -> None:
    module.cuda = None
    module.__version__ = module.__version__.split("+")[0]


def _torch_storage(module) -> None:
    """Only a Mac's build makes a storage on `mps` by itself, as torch.load has it do."""
    torch, real = module.torch, module.UntypedStorage.__new__

    def new(cls, *arguments, **options):
        if torch.device(options.get("device") or "cpu").type != "mps":
            return real(cls, *arguments, **options)
        return torch.empty(arguments or (0,), dtype=torch.uint8, device="mps").untyped_storage()

    module.UntypedStorage.__new__ = new


def _torch_multiprocessing(module) -> None:
    module._sharing_strategy = "file_system"
    module._all_sharing_strategies = {"file_system"}


def _multiprocessing_context(module) -> None:
    module._default_context._default_context = module._concrete_contexts["spawn"]
    module.DefaultContext.get_all_start_methods = lambda self: ["spawn", "fork", "forkserver"]


def _platform(module) -> None:
    """Libraries choose their binaries by these answers, so only the script and torchpulse get a Mac's."""

    def answer(name: str, on_a_mac: object) -> None:
        real = getattr(module, name)

        def ask(*arguments):
            caller = sys._getframe(1).f_globals
            file = caller.get("__file__") or ""
            is_library = "-packages/" in file or file.startswith(os.path.dirname(os.__file__))
            return real(*arguments) if is_library and not caller["__name__"].startswith("torchpulse") else on_a_mac

        setattr(module, name, ask)

    answer("system", "Darwin")
    answer("machine", "arm64")
    answer("mac_ver", ("26.0", ("", "", ""), "arm64"))
    module.processor = lambda: "arm"  # Lightning's test for Apple Silicon


_CHANGES = {
    "torch._C": _torch_c,
    "torch.version": _torch_version,
    "torch.storage": _torch_storage,
    "torch.multiprocessing": _torch_multiprocessing,
    "multiprocessing.context": _multiprocessing_context,
    "platform": _platform,
}


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name in _CHANGES else None
        if spec is None:
            return None
        if name == "torch._C":
            _load_device(path[0])
        run = spec.loader.exec_module

        def run_and_change(module) -> None:
            run(module)
            _CHANGES[name](module)

        spec.loader.exec_module = run_and_change
        return spec


def install() -> None:
    for name in _CHANGES.keys() & sys.modules.keys():
        _CHANGES[name](sys.modules[name])
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
