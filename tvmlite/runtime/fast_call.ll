; A CPython function that checks NumPy arrays against a table and runs a kernel without the GIL.
; It returns the kernel's status, or -1 for anything unusual, which Python then converts or explains.
;
; The table is a bytes object of 64-bit words: entry point, the ndarray type, the Tensor type, the number of arrays
; (at most 32); then for each array: its dtype object, the flags it needs, its size in bytes, its rank, its shape.

%Array = type { i64, ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 } ; count, type, data, rank, shape, strides, base, dtype, flags
%Tensor = type { i64, ptr, ptr }                               ; count, type, array
%Header = type { ptr, ptr, ptr, i64 }
%Row = type { ptr, i64, i64, i64, [0 x i64] }

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyLong_FromLong(i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @memcmp(ptr, ptr, i64)

define ptr @tvmlite_fast_call(ptr %self, ptr %arguments, i64 %given) {
entry:
  %starts = alloca [32 x i64]
  %ends = alloca [32 x i64]
  %needs = alloca [32 x i64]
  %table = call ptr @PyBytes_AsString(ptr %self)
  %header = load %Header, ptr %table
  %kernel = extractvalue %Header %header, 0
  %ndarray = extractvalue %Header %header, 1
  %tensor = extractvalue %Header %header, 2
  %count = extractvalue %Header %header, 3
  %rows = getelementptr i64, ptr %table, i64 4
  %is_counted = icmp eq i64 %given, %count
  br i1 %is_counted, label %next, label %unusual
next:
  %n = phi i64 [0, %entry], [%n.next, %accepted]
  %row = phi ptr [%rows, %entry], [%row.next, %accepted]
  %is_done = icmp eq i64 %n, %count
  br i1 %is_done, label %run, label %argument
argument:
  %slot = getelementptr ptr, ptr %arguments, i64 %n
  %object = load ptr, ptr %slot
  %class.address = getelementptr %Tensor, ptr %object, i64 0, i32 1
  %class = load ptr, ptr %class.address
  %is_tensor = icmp eq ptr %class, %tensor
  br i1 %is_tensor, label %unwrap, label %type
unwrap:
  %inner.address = getelementptr %Tensor, ptr %object, i64 0, i32 2
  %inner = load ptr, ptr %inner.address
  %is_unset = icmp eq ptr %inner, null
  br i1 %is_unset, label %unusual, label %type
type:
  %array = phi ptr [%object, %argument], [%inner, %unwrap]
  %type.address = getelementptr %Array, ptr %array, i64 0, i32 1
  %its_type = load ptr, ptr %type.address
  %is_array = icmp eq ptr %its_type, %ndarray
  br i1 %is_array, label %layout, label %unusual
layout:
  %fields = load %Array, ptr %array
  %wanted = load %Row, ptr %row
  %its_dtype = extractvalue %Array %fields, 7
  %dtype = extractvalue %Row %wanted, 0
  %same_dtype = icmp eq ptr %its_dtype, %dtype
  %its_flags.narrow = extractvalue %Array %fields, 8
  %its_flags = zext i32 %its_flags.narrow to i64
  %flags = extractvalue %Row %wanted, 1
  %present = and i64 %its_flags, %flags
  %has_flags = icmp eq i64 %present, %flags
  %its_rank.narrow = extractvalue %Array %fields, 3
  %its_rank = zext i32 %its_rank.narrow to i64
  %rank = extractvalue %Row %wanted, 3
  %same_rank = icmp eq i64 %its_rank, %rank
  %same_kind = and i1 %same_dtype, %same_rank
  %is_alike = and i1 %same_kind, %has_flags
  br i1 %is_alike, label %shape, label %unusual
shape:
  %its_shape = extractvalue %Array %fields, 4
  %sizes = getelementptr %Row, ptr %row, i64 0, i32 4
  %shape_bytes = mul i64 %rank, 8
  %difference = call i32 @memcmp(ptr %its_shape, ptr %sizes, i64 %shape_bytes)
  %same_shape = icmp eq i32 %difference, 0
  %data = extractvalue %Array %fields, 2
  %start = ptrtoint ptr %data to i64
  %bytes = extractvalue %Row %wanted, 2
  %end = add i64 %start, %bytes
  br i1 %same_shape, label %earlier, label %unusual
earlier:
  %m = phi i64 [0, %shape], [%m.next, %overlap]
  %start.address = getelementptr i64, ptr %starts, i64 %m
  %end.address = getelementptr i64, ptr %ends, i64 %m
  %needs.address = getelementptr i64, ptr %needs, i64 %m
  %is_own = icmp eq i64 %m, %n
  br i1 %is_own, label %accepted, label %overlap
overlap:
  %other_start = load i64, ptr %start.address
  %other_end = load i64, ptr %end.address
  %other_flags = load i64, ptr %needs.address
  %starts_before = icmp ult i64 %start, %other_end
  %ends_after = icmp ugt i64 %end, %other_start
  %either = or i64 %flags, %other_flags
  %is_written = icmp uge i64 %either, 1024 ; NumPy's WRITEABLE
  %overlaps = and i1 %starts_before, %ends_after
  %clashes = and i1 %overlaps, %is_written
  %m.next = add i64 %m, 1
  br i1 %clashes, label %unusual, label %earlier
accepted:
  store i64 %start, ptr %start.address
  store i64 %end, ptr %end.address
  store i64 %flags, ptr %needs.address
  %n.next = add i64 %n, 1
  %row.next = getelementptr i64, ptr %sizes, i64 %rank
  br label %next
run:
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %kernel(ptr %starts)
  call void @PyEval_RestoreThread(ptr %thread)
  %wide = sext i32 %status to i64
  %result = call ptr @PyLong_FromLong(i64 %wide)
  ret ptr %result
unusual:
  %refusal = call ptr @PyLong_FromLong(i64 -1)
  ret ptr %refusal
}
