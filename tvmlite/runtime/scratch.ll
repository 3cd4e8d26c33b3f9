; Memory for large temporaries. A block is kept in a slot between calls, so that it is not mapped and faulted in
; anew. Each thread has its own slots; the exchanges keep concurrent callers apart. A block's first 64 bytes
; hold its capacity.

@slots = internal global [4096 x ptr] zeroinitializer

declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)

define internal ptr @slot_at(i32 %slot) {
  %index = and i32 %slot, 4095
  %address = getelementptr ptr, ptr @slots, i32 %index
  ret ptr %address
}

define ptr @tvmlite_acquire(i32 %slot, i64 %asked) {
entry:
  %result = alloca ptr
  %size = call i64 @llvm.smax.i64(i64 %asked, i64 0)
  %address = call ptr @slot_at(i32 %slot)
  %kept = atomicrmw xchg ptr %address, ptr null acq_rel
  %is_empty = icmp eq ptr %kept, null
  br i1 %is_empty, label %allocate, label %measure
measure:
  %capacity = load i64, ptr %kept
  %fits = icmp uge i64 %capacity, %size
  br i1 %fits, label %done, label %allocate
allocate:
  call void @free(ptr %kept)
  %total = add i64 %size, 64
  %error = call i32 @posix_memalign(ptr %result, i64 64, i64 %total)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %fail, label %label
label:
  %new = load ptr, ptr %result
  store i64 %size, ptr %new
  br label %done
done:
  %block = phi ptr [%kept, %measure], [%new, %label]
  %memory = getelementptr i8, ptr %block, i64 64
  ret ptr %memory
fail:
  ret ptr null
}

; A block of more than 256 MiB is not kept.
define void @tvmlite_release(i32 %slot, ptr %memory) {
entry:
  %block = getelementptr i8, ptr %memory, i64 -64
  %capacity = load i64, ptr %block
  %is_huge = icmp ugt i64 %capacity, 268435456
  br i1 %is_huge, label %done, label %keep
keep:
  %address = call ptr @slot_at(i32 %slot)
  %displaced = atomicrmw xchg ptr %address, ptr %block acq_rel
  br label %done
done:
  %unwanted = phi ptr [%block, %entry], [%displaced, %keep]
  call void @free(ptr %unwanted)
  ret void
}
