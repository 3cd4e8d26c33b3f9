; Memory for large temporaries. A block is kept in a slot between calls, so that it is not mapped and faulted in
; anew. Each thread has its own slots; the exchanges keep concurrent callers apart. A block's first 64 bytes
; hold its capacity.

@slots = internal global [4096 x ptr] zeroinitializer
@has_allocated = internal global i8 0

declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)

$at_unload

define internal ptr @slot_at(i32 %slot) #0 {
  %index = and i32 %slot, 4095
  %address = getelementptr ptr, ptr @slots, i32 %index
  ret ptr %address
}

define internal void @empty_slots() #0 {
entry:
  br label %empty
empty:
  %slot = phi i32 [0, %entry], [%slot.next, %empty]
  %address = call ptr @slot_at(i32 %slot)
  %kept = atomicrmw xchg ptr %address, ptr null acq_rel
  call void @free(ptr %kept)
  %slot.next = add i32 %slot, 1
  %more = icmp ult i32 %slot.next, 4096
  br i1 %more, label %empty, label %done
done:
  ret void
}

define ptr @tvmlite_acquire(i32 %slot, i64 %asked) #0 {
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
  %before = atomicrmw xchg ptr @has_allocated, i8 1 monotonic
  %is_first = icmp eq i8 %before, 0
  br i1 %is_first, label %register, label %replace
register:
  call void @at_unload(ptr @empty_slots)
  br label %replace
replace:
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
define void @tvmlite_release(i32 %slot, ptr %memory) #0 {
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

attributes #0 = { nounwind $cpu }
