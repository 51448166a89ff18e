"""Gives the extension the Python objects that it uses. The extension imports none of them."""

from kernbind import _core
from kernbind._base import c_types, errors, locate, readers, torch_tensors, tracing, wrappers
from kernbind._loading import facts, module, pickling
from kernbind._op import op, tensorflow_op
from kernbind._runtime import array, captures, tensor_results

module._Symbols.make_tensorflow_op = tensorflow_op.TensorFlowOp

# The keywords must match CALLBACKS in python/ext/ext.h.
_core.set_callbacks(
    allocators=readers.ALLOCATORS,
    array_type=array.Array,
    chained=errors.chained,
    check_capture=captures.check_capture,
    check_direct_call=torch_tensors.check_direct_call,
    current_stream=readers.current_stream,
    describe_dtype=readers.describe_dtype,
    errors=errors.BY_CODE,
    facts=facts.facts,
    issue_warnings=errors.issue_warnings,
    locate=locate.locate,
    make_op=op.make,
    marked=wrappers.Marked,
    overlapping=c_types.Overlapping,
    pointer=wrappers.pointer,
    reader_for=readers.reader_for,
    readers=readers.READERS,
    record=c_types.Struct,
    reduce_native=pickling.reduce_native,
    ref=wrappers.ref,
    source_keywords=c_types.source_keywords,
    tensor_results=tensor_results,
    tracing_framework=tracing.tracing_framework,
    unpickle_function=pickling.unpickle_function,
    warnings=errors.PENDING_WARNINGS,
    wrap=c_types.wrap,
)
