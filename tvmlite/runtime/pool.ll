; The thread pool. native.py fills in the parts that depend on the platform.
;
; A job's iterations are dealt out in equal shares, so that a thread meets the same data on each call. A thread takes
; chunks from its own share, then from the others'. The caller works too, and never waits for a worker to wake up.
; One job runs at a time: a second caller, or a nested loop, runs its iterations itself.

%Share = type { i64, i64, [14 x i64] }    ; next, stop; alone on its cache lines

@shares = internal global [256 x %Share] zeroinitializer, align 128
@epoch = internal global i64 0, align 128 ; odd while a job is open
@task = internal global ptr null
@arguments = internal global ptr null
@chunk = internal global i64 0
@mode = internal global i64 0             ; the caller's rounding and flush-to-zero, which workers take on
@status = internal global i32 0
@working = internal global i32 0, align 128
@sleeping = internal global i32 0, align 128
@holder = internal global i32 0, align 128 ; the process whose job is running, so a forked child is never locked out
@started_in = internal global i32 0        ; the process that the workers live in
@threads = internal global i32 1
@handles = internal global [256 x ptr] zeroinitializer ; of the workers; null if one could not be made
@is_closing = internal global i8 0        ; guarded by the mutex
@mutex = internal global [128 x i8] zeroinitializer, align 16
@wake = internal global [128 x i8] zeroinitializer, align 16
@variable = private constant [20 x i8] c"TVMLITE_NUM_THREADS\00"
@tvm_variable = private constant [16 x i8] c"TVM_NUM_THREADS\00"

declare i32 @getpid()
declare ptr @getenv(ptr)
declare i32 @atoi(ptr)
declare i32 @sched_yield()
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_getstacksize(ptr, ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)

$system

$architecture

$at_unload

; Wait a moment; now and then, let another thread have the core.
define internal void @relax(i32 %spins) #0 {
entry:
  call void @spin_once()
  %phase = and i32 %spins, 255
  %is_due = icmp eq i32 %phase, 255
  br i1 %is_due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret void
}

define internal i32 @threads_wanted() #0 {
entry:
  %available = call i32 @processors()
  %ours = call ptr @getenv(ptr @variable)
  %theirs = call ptr @getenv(ptr @tvm_variable)
  %has_ours = icmp ne ptr %ours, null
  %text = select i1 %has_ours, ptr %ours, ptr %theirs
  %is_unset = icmp eq ptr %text, null
  br i1 %is_unset, label %done, label %parse
parse:
  %asked = call i32 @atoi(ptr %text)
  %is_valid = icmp sgt i32 %asked, 0
  %chosen = select i1 %is_valid, i32 %asked, i32 %available
  br label %done
done:
  %count = phi i32 [%chosen, %parse], [%available, %entry]
  %some = call i32 @llvm.smax.i32(i32 %count, i32 1)
  %capped = call i32 @llvm.smin.i32(i32 %some, i32 256)
  ret i32 %capped
}

define i32 @tvmlite_thread_count() #0 {
  %process = call i32 @getpid()
  %home = load i32, ptr @started_in
  %is_started = icmp eq i32 %home, %process
  br i1 %is_started, label %known, label %ask
known:
  %started = load i32, ptr @threads
  ret i32 %started
ask:
  %wanted = call i32 @threads_wanted()
  ret i32 %wanted
}

; Let the calling thread, and so the processes that it starts, run on all the CPUs that the workers would.
define void @tvmlite_unpin() #0 {
  call i32 @processors()
  call void @unpin()
  ret void
}

define internal void @work(i32 %me) #0 {
entry:
  %task = load ptr, ptr @task
  %arguments = load ptr, ptr @arguments
  %chunk = load i64, ptr @chunk
  %threads = load i32, ptr @threads
  br label %visit
visit:
  %visited = phi i32 [0, %entry], [%visited.next, %exhausted]
  %ahead = add i32 %me, %visited
  %owner = urem i32 %ahead, %threads
  %next = getelementptr %Share, ptr @shares, i32 %owner, i32 0
  %stop.address = getelementptr %Share, ptr @shares, i32 %owner, i32 1
  %stop = load i64, ptr %stop.address
  br label %claim
claim:
  %first = atomicrmw add ptr %next, i64 %chunk monotonic
  %has_work = icmp slt i64 %first, %stop
  br i1 %has_work, label %run, label %exhausted
run:
  %whole = add i64 %first, %chunk
  %end = call i64 @llvm.smin.i64(i64 %whole, i64 %stop)
  %result = call i32 %task(ptr %arguments, i64 %first, i64 %end, i32 %me)
  %failed = icmp ne i32 %result, 0
  br i1 %failed, label %report, label %claim
report:
  store atomic i32 %result, ptr @status monotonic, align 4
  br label %claim
exhausted:
  %visited.next = add i32 %visited, 1
  %more = icmp ult i32 %visited.next, %threads
  br i1 %more, label %visit, label %done
done:
  ret void
}

; A worker spins for some tens of microseconds after a job, then sleeps.
define internal ptr @worker(ptr %number) #0 {
entry:
  %me = ptrtoint ptr %number to i32
  call void @unpin()
  br label %idle
idle:
  %seen = phi i64 [0, %entry], [%now, %leave], [%now, %changed], [%seen, %woken]
  br label %spin
spin:
  %spins = phi i32 [0, %idle], [%spins.next, %wait]
  %now = load atomic i64, ptr @epoch acquire, align 8
  %is_new = icmp ne i64 %now, %seen
  br i1 %is_new, label %changed, label %wait
wait:
  call void @relax(i32 %spins)
  %spins.next = add i32 %spins, 1
  %is_tired = icmp ugt i32 %spins.next, 4000
  br i1 %is_tired, label %doze, label %spin
doze:
  call i32 @pthread_mutex_lock(ptr @mutex)
  %closing = load i8, ptr @is_closing
  %must_end = trunc i8 %closing to i1
  br i1 %must_end, label %end, label %settle
end:
  call i32 @pthread_mutex_unlock(ptr @mutex)
  ret ptr null
settle:
  atomicrmw add ptr @sleeping, i32 1 seq_cst
  %latest = load atomic i64, ptr @epoch seq_cst, align 8
  %is_quiet = icmp eq i64 %latest, %seen
  br i1 %is_quiet, label %sleep, label %woken
sleep:
  call i32 @pthread_cond_wait(ptr @wake, ptr @mutex)
  br label %woken
woken:
  atomicrmw sub ptr @sleeping, i32 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %idle
changed:
  %is_open = trunc i64 %now to i1
  br i1 %is_open, label %join, label %idle
join:
  atomicrmw add ptr @working, i32 1 seq_cst
  %still = load atomic i64, ptr @epoch seq_cst, align 8
  %is_in_time = icmp eq i64 %still, %now
  br i1 %is_in_time, label %help, label %leave
help:
  %mode = load i64, ptr @mode
  %own_mode = call i64 @float_mode()
  %agrees = icmp eq i64 %mode, %own_mode
  br i1 %agrees, label %run, label %switch
switch:
  call void @set_float_mode(i64 %mode)
  br label %run
run:
  call void @work(i32 %me)
  br label %leave
leave:
  atomicrmw sub ptr @working, i32 1 seq_cst
  br label %idle
}

; Start from nothing, as a forked child must. If a thread cannot be made, the others take its share.
define internal void @start(i32 %process) #0 {
entry:
  %attributes = alloca [128 x i8], align 16
  %stack = alloca i64
  store i32 %process, ptr @started_in
  store i64 0, ptr @epoch
  store i32 0, ptr @working
  store i32 0, ptr @sleeping
  store i8 0, ptr @is_closing
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wake, ptr null)
  %count = call i32 @threads_wanted()
  store i32 %count, ptr @threads
  ; Kernels keep small temporaries on the stack, and by default musl gives a thread 128 KiB, and macOS 512.
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_getstacksize(ptr %attributes, ptr %stack)
  %usual = load i64, ptr %stack
  %enough = call i64 @llvm.umax.i64(i64 %usual, i64 8388608)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 %enough)
  br label %test
test:
  %n = phi i32 [1, %entry], [%n.next, %spawn]
  %more = icmp slt i32 %n, %count
  br i1 %more, label %spawn, label %done
spawn:
  %number = inttoptr i32 %n to ptr
  %handle = getelementptr ptr, ptr @handles, i32 %n
  %error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr @worker, ptr %number)
  %made = load ptr, ptr %handle
  %failed = icmp ne i32 %error, 0
  %kept = select i1 %failed, ptr null, ptr %made
  store ptr %kept, ptr %handle
  %n.next = add i32 %n, 1
  br label %test
done:
  call i32 @pthread_attr_destroy(ptr %attributes)
  call void @at_unload(ptr @stop)
  ret void
}

; End the workers before dlclose unmaps their code. The pool stays held, so any later loop runs on its caller.
; If a job is running, then the process is exiting instead, and need not wait for it.
define internal void @stop() #0 {
entry:
  %process = call i32 @getpid()
  %previous = atomicrmw xchg ptr @holder, i32 %process acquire
  %is_free = icmp ne i32 %previous, %process
  %home = load i32, ptr @started_in
  %is_started = icmp eq i32 %home, %process
  %can_stop = and i1 %is_free, %is_started
  br i1 %can_stop, label %announce, label %done
announce:
  call i32 @pthread_mutex_lock(ptr @mutex)
  store i8 1, ptr @is_closing
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wake)
  %threads = load i32, ptr @threads
  br label %test
test:
  %left = phi i32 [%threads, %announce], [%n, %look], [%n, %join]
  %n = sub i32 %left, 1
  %more = icmp sgt i32 %n, 0
  br i1 %more, label %look, label %done
look:
  %address = getelementptr ptr, ptr @handles, i32 %n
  %handle = load ptr, ptr %address
  %exists = icmp ne ptr %handle, null
  br i1 %exists, label %join, label %test
join:
  call i32 @pthread_join(ptr %handle, ptr null)
  br label %test
done:
  ret void
}

; Calls task(arguments, first, stop, thread) over pieces of the range. Returns 0, or a status that a piece returned.
define i32 @tvmlite_parallel_for(ptr %task, ptr %arguments, i64 %first, i64 %stop) #0 {
entry:
  %count = sub i64 %stop, %first
  %is_small = icmp slt i64 %count, 2
  br i1 %is_small, label %alone, label %lock
lock:
  %process = call i32 @getpid()
  %previous = atomicrmw xchg ptr @holder, i32 %process acquire
  %is_busy = icmp eq i32 %previous, %process
  br i1 %is_busy, label %alone, label %check
alone:
  %result = call i32 %task(ptr %arguments, i64 %first, i64 %stop, i32 0)
  ret i32 %result
check:
  %home = load i32, ptr @started_in
  %is_started = icmp eq i32 %home, %process
  br i1 %is_started, label %describe, label %begin
begin:
  call void @start(i32 %process)
  br label %describe
describe:
  %threads = load i32, ptr @threads
  %parts = zext i32 %threads to i64
  %pieces = mul i64 %parts, 16
  %even = udiv i64 %count, %pieces
  %chunk = call i64 @llvm.smax.i64(i64 %even, i64 1)
  store i64 %chunk, ptr @chunk
  store ptr %task, ptr @task
  store ptr %arguments, ptr @arguments
  %mode = call i64 @float_mode()
  store i64 %mode, ptr @mode
  store i32 0, ptr @status
  br label %deal
deal:
  %n = phi i64 [0, %describe], [%n.next, %deal]
  %from = phi i64 [%first, %describe], [%to, %deal]
  %n.next = add i64 %n, 1
  %scaled = mul i64 %count, %n.next
  %dealt = udiv i64 %scaled, %parts
  %to = add i64 %first, %dealt
  %from.address = getelementptr %Share, ptr @shares, i64 %n, i32 0
  %to.address = getelementptr %Share, ptr @shares, i64 %n, i32 1
  store i64 %from, ptr %from.address
  store i64 %to, ptr %to.address
  %more = icmp ult i64 %n.next, %parts
  br i1 %more, label %deal, label %open
open:
  atomicrmw add ptr @epoch, i64 1 seq_cst
  %sleepers = load atomic i32, ptr @sleeping seq_cst, align 4
  %must_wake = icmp ne i32 %sleepers, 0
  br i1 %must_wake, label %rouse, label %help
rouse:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wake)
  br label %help
help:
  call void @work(i32 0)
  atomicrmw add ptr @epoch, i64 1 seq_cst
  br label %gather
gather:
  %spins = phi i32 [0, %help], [%spins.next, %wait]
  %busy = load atomic i32, ptr @working seq_cst, align 4
  %is_done = icmp eq i32 %busy, 0
  br i1 %is_done, label %done, label %wait
wait:
  call void @relax(i32 %spins)
  %spins.next = add i32 %spins, 1
  br label %gather
done:
  %status = load i32, ptr @status
  store atomic i32 0, ptr @holder release, align 4
  ret i32 %status
}

attributes #0 = { nounwind $cpu }
