; A CPython function that checks a call's arguments and runs a kernel without the GIL.
;
; The shapes and strides of the arrays, and the integers that are sizes, make up the call's *layout*. Python checks each
; layout once and keeps a record of it in a dictionary: for each argument, where its memory starts and ends relative to
; its first element; then the kernel's slots, with the sizes and constants filled in. What may differ between calls of
; one layout is checked here: types, writability, overlap and the range of integers.
;
; It returns the kernel's status; or the layout, as bytes, if that has no record yet; or -1 for anything unusual, which
; Python then converts or explains. `self` is a bytes object that holds a %Header and a %Row for each argument.

%Header = type { ptr, ptr, ptr, ptr, ptr, i64, i64, i64 } ; kernel, ndarray, Tensor, %Torch, records, rows, layout words, slots
%Row = type { i64, i64, i64, i64, ptr, i64, i64, i64, i64 }
; kind (array, integer, float32, float64), slot, layout words, is written, NumPy dtype, DLPack dtype, item size, least, most
%Torch = type { ptr, ptr, ptr, ptr, ptr, ptr } ; Tensor, Parameter, its DLPack function, increment_version, "is_neg", "requires_grad"

%Object = type { i64, ptr, ptr }                               ; count, type, and a Tensor's array
%Array = type { i64, ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; count, type, data, rank, shape, strides, base, dtype, flags
%DLTensor = type { ptr, i32, i32, i32, i32, ptr, ptr, i64 }    ; data, device type and number, rank, dtype, shape, strides, offset

@PyLong_Type = external global i8
@PyFloat_Type = external global i8
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyDict_GetItem(ptr, ptr)
declare void @PyErr_Clear()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyLong_FromLong(i64)
declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)
declare ptr @PyObject_CallMethodObjArgs(ptr, ptr, ...)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare i32 @PyObject_IsTrue(ptr)
declare void @Py_DecRef(ptr)

define internal ptr @type_of(ptr %object) {
  %address = getelementptr %Object, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %address
  ret ptr %type
}

; Whether what a Python call returned is false. It takes the reference, and drops any error.
define internal i1 @is_false(ptr %result) {
  %failed = icmp eq ptr %result, null
  br i1 %failed, label %error, label %test
test:
  %truth = call i32 @PyObject_IsTrue(ptr %result)
  call void @Py_DecRef(ptr %result)
  %is_false = icmp eq i32 %truth, 0
  ret i1 %is_false
error:
  call void @PyErr_Clear()
  ret i1 false
}

; Writes an array's shape, and then its strides times `unit`, to `layout`.
define internal void @describe(ptr %layout, i64 %rank, ptr %shape, ptr %strides, i64 %unit) {
entry:
  %steps = getelementptr i64, ptr %layout, i64 %rank
  br label %next
next:
  %n = phi i64 [0, %entry], [%n.next, %copy]
  %is_done = icmp eq i64 %n, %rank
  br i1 %is_done, label %done, label %copy
copy:
  %size.from = getelementptr i64, ptr %shape, i64 %n
  %size.to = getelementptr i64, ptr %layout, i64 %n
  %size = load i64, ptr %size.from
  store i64 %size, ptr %size.to
  %stride.from = getelementptr i64, ptr %strides, i64 %n
  %stride.to = getelementptr i64, ptr %steps, i64 %n
  %stride = load i64, ptr %stride.from
  %bytes = mul i64 %stride, %unit
  store i64 %bytes, ptr %stride.to
  %n.next = add i64 %n, 1
  br label %next
done:
  ret void
}

define internal i1 @is_torch(%Header %header, ptr %object) {
  %table = extractvalue %Header %header, 3
  %torch = load %Torch, ptr %table
  %type = call ptr @type_of(ptr %object)
  %tensor = extractvalue %Torch %torch, 0
  %parameter = extractvalue %Torch %torch, 1
  %is_tensor = icmp eq ptr %type, %tensor
  %is_parameter = icmp eq ptr %type, %parameter
  %is_either = or i1 %is_tensor, %is_parameter
  ret i1 %is_either
}

; The address of a NumPy array's first element, or null if it is unusual.
define internal ptr @read_numpy(%Row %row, ptr %array, ptr %layout) {
  %fields = load %Array, ptr %array
  %words = extractvalue %Row %row, 2
  %rank = lshr i64 %words, 1
  %its_rank.narrow = extractvalue %Array %fields, 3
  %its_rank = zext i32 %its_rank.narrow to i64
  %same_rank = icmp eq i64 %its_rank, %rank
  %dtype = extractvalue %Row %row, 4
  %its_dtype = extractvalue %Array %fields, 7
  %same_dtype = icmp eq ptr %its_dtype, %dtype
  %written = extractvalue %Row %row, 3
  %is_only_read = icmp eq i64 %written, 0
  %flags = extractvalue %Array %fields, 8
  %writeable = and i32 %flags, 1024
  %is_writeable = icmp ne i32 %writeable, 0
  %is_allowed = or i1 %is_only_read, %is_writeable
  %same_kind = and i1 %same_dtype, %same_rank
  %is_usual = and i1 %same_kind, %is_allowed
  br i1 %is_usual, label %accept, label %unusual
accept:
  %shape = extractvalue %Array %fields, 4
  %strides = extractvalue %Array %fields, 5
  call void @describe(ptr %layout, i64 %rank, ptr %shape, ptr %strides, i64 1)
  %data = extractvalue %Array %fields, 2
  ret ptr %data
unusual:
  ret ptr null
}

; The same for a PyTorch tensor. DLPack says nothing of a lazy negation, nor of autograd.
define internal ptr @read_torch(%Torch %torch, %Row %row, ptr %tensor, ptr %layout) {
  %view = alloca %DLTensor
  %is_neg = extractvalue %Torch %torch, 4
  %negated = call ptr (ptr, ptr, ...) @PyObject_CallMethodObjArgs(ptr %tensor, ptr %is_neg, ptr null)
  %is_plain = call i1 @is_false(ptr %negated)
  br i1 %is_plain, label %access, label %unusual
access:
  %written = extractvalue %Row %row, 3
  %is_only_read = icmp eq i64 %written, 0
  br i1 %is_only_read, label %export, label %autograd
autograd:
  %requires_grad = extractvalue %Torch %torch, 5
  %required = call ptr @PyObject_GetAttr(ptr %tensor, ptr %requires_grad)
  %is_free = call i1 @is_false(ptr %required)
  br i1 %is_free, label %export, label %unusual
export:
  %function = extractvalue %Torch %torch, 2
  %error = call i32 %function(ptr %tensor, ptr %view)
  %is_exported = icmp eq i32 %error, 0
  br i1 %is_exported, label %compare, label %unusual
compare:
  %fields = load %DLTensor, ptr %view
  %device = extractvalue %DLTensor %fields, 1
  %is_cpu = icmp eq i32 %device, 1
  %words = extractvalue %Row %row, 2
  %rank = lshr i64 %words, 1
  %its_rank.narrow = extractvalue %DLTensor %fields, 3
  %its_rank = zext i32 %its_rank.narrow to i64
  %same_rank = icmp eq i64 %its_rank, %rank
  %dtype = extractvalue %Row %row, 5
  %its_dtype.narrow = extractvalue %DLTensor %fields, 4
  %its_dtype = zext i32 %its_dtype.narrow to i64
  %same_dtype = icmp eq i64 %its_dtype, %dtype
  %data = extractvalue %DLTensor %fields, 0
  %has_data = icmp ne ptr %data, null
  %same_kind = and i1 %same_dtype, %same_rank
  %is_here = and i1 %is_cpu, %has_data
  %is_usual = and i1 %same_kind, %is_here
  br i1 %is_usual, label %accept, label %unusual
accept:
  %shape = extractvalue %DLTensor %fields, 5
  %strides = extractvalue %DLTensor %fields, 6
  %item = extractvalue %Row %row, 6
  call void @describe(ptr %layout, i64 %rank, ptr %shape, ptr %strides, i64 %item)
  %offset = extractvalue %DLTensor %fields, 7
  %first = getelementptr i8, ptr %data, i64 %offset
  ret ptr %first
unusual:
  call void @PyErr_Clear()
  ret ptr null
}

define internal ptr @read_array(%Header %header, %Row %row, ptr %object, ptr %layout) {
entry:
  %tensor = extractvalue %Header %header, 2
  %type = call ptr @type_of(ptr %object)
  %is_ours = icmp eq ptr %type, %tensor
  br i1 %is_ours, label %unwrap, label %classify
unwrap:
  %inner.address = getelementptr %Object, ptr %object, i64 0, i32 2
  %inner = load ptr, ptr %inner.address
  %is_unset = icmp eq ptr %inner, null
  br i1 %is_unset, label %unusual, label %classify
classify:
  %array = phi ptr [%object, %entry], [%inner, %unwrap]
  %ndarray = extractvalue %Header %header, 1
  %its_type = call ptr @type_of(ptr %array)
  %is_numpy = icmp eq ptr %its_type, %ndarray
  br i1 %is_numpy, label %numpy, label %other
numpy:
  %from_numpy = call ptr @read_numpy(%Row %row, ptr %array, ptr %layout)
  ret ptr %from_numpy
other:
  %is_torch = call i1 @is_torch(%Header %header, ptr %object)
  br i1 %is_torch, label %torch, label %unusual
torch:
  %table = extractvalue %Header %header, 3
  %functions = load %Torch, ptr %table
  %from_torch = call ptr @read_torch(%Torch %functions, %Row %row, ptr %object, ptr %layout)
  ret ptr %from_torch
unusual:
  ret ptr null
}

; Writes what an argument's slot will hold to `value`, and its part of the layout. False if it is unusual.
define internal i1 @read_argument(%Header %header, %Row %row, ptr %object, ptr %value, ptr %layout) {
  %overflow = alloca i32
  %kind = extractvalue %Row %row, 0
  %type = call ptr @type_of(ptr %object)
  switch i64 %kind, label %float [i64 0, label %array  i64 1, label %integer]
array:
  %data = call ptr @read_array(%Header %header, %Row %row, ptr %object, ptr %layout)
  store ptr %data, ptr %value
  %has_data = icmp ne ptr %data, null
  ret i1 %has_data
integer:
  %is_int = icmp eq ptr %type, @PyLong_Type
  br i1 %is_int, label %range, label %unusual
range:
  %whole = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow)
  store i64 %whole, ptr %value
  store i64 %whole, ptr %layout ; unless it is a size, the next argument's words or the spare one lie here
  %excess = load i32, ptr %overflow
  %least = extractvalue %Row %row, 7
  %most = extractvalue %Row %row, 8
  %is_exact = icmp eq i32 %excess, 0
  %is_above = icmp sge i64 %whole, %least
  %is_below = icmp sle i64 %whole, %most
  %is_between = and i1 %is_above, %is_below
  %fits = and i1 %is_exact, %is_between
  ret i1 %fits
float:
  %is_float = icmp eq ptr %type, @PyFloat_Type
  br i1 %is_float, label %width, label %unusual
width:
  %double = call double @PyFloat_AsDouble(ptr %object)
  store double %double, ptr %value
  %is_single = icmp eq i64 %kind, 2
  br i1 %is_single, label %narrow, label %done
narrow:
  %single = fptrunc double %double to float
  store float %single, ptr %value
  br label %done
done:
  ret i1 true
unusual:
  ret i1 false
}

define internal { i64, i64 } @memory_of(ptr %values, ptr %record, i64 %n) {
  %value.address = getelementptr i64, ptr %values, i64 %n
  %reach.address = getelementptr { i64, i64 }, ptr %record, i64 %n
  %value = load i64, ptr %value.address
  %reach = load { i64, i64 }, ptr %reach.address
  %before = extractvalue { i64, i64 } %reach, 0
  %after = extractvalue { i64, i64 } %reach, 1
  %start = add i64 %value, %before
  %end = add i64 %value, %after
  %half = insertvalue { i64, i64 } %reach, i64 %start, 0
  %memory = insertvalue { i64, i64 } %half, i64 %end, 1
  ret { i64, i64 } %memory
}

; Whether the memory of argument `own` meets another's.
define internal i1 @overlaps(ptr %values, ptr %record, i64 %count, i64 %own) {
entry:
  %memory = call { i64, i64 } @memory_of(ptr %values, ptr %record, i64 %own)
  %start = extractvalue { i64, i64 } %memory, 0
  %end = extractvalue { i64, i64 } %memory, 1
  br label %next
next:
  %n = phi i64 [0, %entry], [%n.next, %compare]
  %is_done = icmp eq i64 %n, %count
  br i1 %is_done, label %apart, label %compare
compare:
  %other = call { i64, i64 } @memory_of(ptr %values, ptr %record, i64 %n)
  %other_start = extractvalue { i64, i64 } %other, 0
  %other_end = extractvalue { i64, i64 } %other, 1
  %latest_start = call i64 @llvm.umax.i64(i64 %start, i64 %other_start)
  %first_end = call i64 @llvm.umin.i64(i64 %end, i64 %other_end)
  %meets = icmp ult i64 %latest_start, %first_end
  %is_other = icmp ne i64 %n, %own
  %clashes = and i1 %meets, %is_other
  %n.next = add i64 %n, 1
  br i1 %clashes, label %clash, label %next
apart:
  ret i1 false
clash:
  ret i1 true
}

define ptr @tvmlite_fast_call(ptr %self, ptr %arguments, i64 %given) {
entry:
  %table = call ptr @PyBytes_AsString(ptr %self)
  %header = load %Header, ptr %table
  %rows = getelementptr %Header, ptr %table, i64 1
  %count = extractvalue %Header %header, 5
  %words = extractvalue %Header %header, 6
  %slot_count = extractvalue %Header %header, 7
  %room = add i64 %words, 1
  %layout = alloca i64, i64 %room
  %values = alloca i64, i64 %count
  %slots = alloca i64, i64 %slot_count
  %is_counted = icmp eq i64 %given, %count
  br i1 %is_counted, label %read.next, label %unusual

read.next:
  %n = phi i64 [0, %entry], [%n.next, %read]
  %cursor = phi ptr [%layout, %entry], [%cursor.next, %read]
  %is_read = icmp eq i64 %n, %count
  br i1 %is_read, label %look_up, label %read
read:
  %row.address = getelementptr %Row, ptr %rows, i64 %n
  %row = load %Row, ptr %row.address
  %object.address = getelementptr ptr, ptr %arguments, i64 %n
  %object = load ptr, ptr %object.address
  %value.address = getelementptr i64, ptr %values, i64 %n
  %is_usual = call i1 @read_argument(%Header %header, %Row %row, ptr %object, ptr %value.address, ptr %cursor)
  %own_words = extractvalue %Row %row, 2
  %cursor.next = getelementptr i64, ptr %cursor, i64 %own_words
  %n.next = add i64 %n, 1
  br i1 %is_usual, label %read.next, label %unusual

look_up:
  %key_bytes = mul i64 %words, 8
  %key = call ptr @PyBytes_FromStringAndSize(ptr %layout, i64 %key_bytes)
  %has_no_key = icmp eq ptr %key, null
  br i1 %has_no_key, label %error, label %search
search:
  %records = extractvalue %Header %header, 4
  %found = call ptr @PyDict_GetItem(ptr %records, ptr %key)
  %is_new = icmp eq ptr %found, null
  br i1 %is_new, label %new, label %known
new:
  ret ptr %key
known:
  call void @Py_DecRef(ptr %key)
  %record = call ptr @PyBytes_AsString(ptr %found)
  %filled = getelementptr { i64, i64 }, ptr %record, i64 %count
  %slot_bytes = mul i64 %slot_count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %slots, ptr %filled, i64 %slot_bytes, i1 false)
  br label %place.next

place.next:
  %m = phi i64 [0, %known], [%m.next, %place], [%m.next, %separate]
  %is_placed = icmp eq i64 %m, %count
  br i1 %is_placed, label %tell.next, label %place
place:
  %placed.address = getelementptr %Row, ptr %rows, i64 %m
  %placed = load %Row, ptr %placed.address
  %slot = extractvalue %Row %placed, 1
  %from = getelementptr i64, ptr %values, i64 %m
  %to = getelementptr i64, ptr %slots, i64 %slot
  %value = load i64, ptr %from
  store i64 %value, ptr %to
  %m.next = add i64 %m, 1
  %written = extractvalue %Row %placed, 3
  %is_written = icmp ne i64 %written, 0
  br i1 %is_written, label %separate, label %place.next
separate:
  %clashes = call i1 @overlaps(ptr %values, ptr %record, i64 %count, i64 %m)
  br i1 %clashes, label %unusual, label %place.next

; Autograd is told of each tensor that is written. That runs Python, so the record is no longer safe to read.
tell.next:
  %k = phi i64 [0, %place.next], [%k.next, %tell], [%k.next, %told]
  %is_told = icmp eq i64 %k, %count
  br i1 %is_told, label %run, label %tell
tell:
  %changed.address = getelementptr %Row, ptr %rows, i64 %k, i32 3
  %changed = load i64, ptr %changed.address
  %is_changed = icmp ne i64 %changed, 0
  %tensor.address = getelementptr ptr, ptr %arguments, i64 %k
  %tensor = load ptr, ptr %tensor.address
  %is_torch = call i1 @is_torch(%Header %header, ptr %tensor)
  %concerns_autograd = and i1 %is_changed, %is_torch
  %k.next = add i64 %k, 1
  br i1 %concerns_autograd, label %increment, label %tell.next
increment:
  %torch.address = extractvalue %Header %header, 3
  %torch = load %Torch, ptr %torch.address
  %increment_version = extractvalue %Torch %torch, 3
  %none = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %increment_version, ptr %tensor, ptr null)
  %has_raised = icmp eq ptr %none, null
  br i1 %has_raised, label %error, label %told
told:
  call void @Py_DecRef(ptr %none)
  br label %tell.next

run:
  %kernel = extractvalue %Header %header, 0
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %kernel(ptr %slots)
  call void @PyEval_RestoreThread(ptr %thread)
  %wide = sext i32 %status to i64
  %result = call ptr @PyLong_FromLong(i64 %wide)
  ret ptr %result
unusual:
  %refusal = call ptr @PyLong_FromLong(i64 -1)
  ret ptr %refusal
error:
  ret ptr null
}
