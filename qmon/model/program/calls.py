"""Classifying OpenCL, CUDA, HIP and oneAPI functions by name."""

import re

from qmon.model.trace import Activity, StageKind

_UPLOAD = re.compile(r"^clEnqueueWrite|HtoD|HostToDevice|\b[HM]2D\b")
_DOWNLOAD = re.compile(r"^clEnqueueRead|DtoH|DeviceToHost|\bD2[HM]\b")
_ALLOCATION = re.compile(
    r"clCreate(Buffer|Image)|clReleaseMemObject|clSVM(Alloc|Free)"
    r"|(cuda|hip|musa)(Malloc|Free|Host(Alloc|Malloc|Free|Register|Unregister))|urUSM(\w+Alloc|Free)"
    r"|cuMem(Alloc|Free|Create|Release|Host(Alloc|Register|Unregister))|cuArray(3D)?(Create|Destroy)"
)
_WAIT = re.compile(r"clFinish|clWaitForEvents|urEventWait|urQueueFinish|\w+Synchronize")
_BUILD = re.compile(r"cl(Build|Compile|Link)Program|urProgram(Build|Compile|Link)|(cu|hip)(Module|Library)Load")
CALLS = (Activity.CALL, Activity.ALLOCATE, Activity.BUILD, Activity.WAIT)  # such a span's stage names the function
GL_CALLS = (
    "clEnqueueAcquireGLObjects",
    "clEnqueueReleaseGLObjects",
    "cudaGraphicsMapResources",
    "cudaGraphicsUnmapResources",
    "cuGraphicsMapResources",
    "cuGraphicsUnmapResources",
)


def kind_of(command: str, is_kernel: bool) -> StageKind:
    if is_kernel:
        return "kernel"
    return "upload" if _UPLOAD.search(command) else "download" if _DOWNLOAD.search(command) else "other"


def activity_of(call: str) -> Activity:
    patterns = {Activity.ALLOCATE: _ALLOCATION, Activity.WAIT: _WAIT, Activity.BUILD: _BUILD}
    return next((activity for activity, pattern in patterns.items() if pattern.match(call)), Activity.CALL)


def is_wait(call: str) -> bool:
    return bool(_WAIT.match(call))
