; How many CPUs a process may use under Linux, and which. This is a part of pool.ll.

@allowed = internal global [1024 x i8] zeroinitializer, align 8 ; a bit for each CPU
@nothing = private constant [1 x i8] c"\00"
@reading = private constant [3 x i8] c"re\00"
@joined = private constant [7 x i8] c"%s%s%s\00"
@two_numbers = private constant [8 x i8] c"%ld %ld\00"
@group_line = private constant [22 x i8] c" %*d%255[^/]%3999[^\0A]\00"
@own_groups = private constant [18 x i8] c"/proc/self/cgroup\00"
@v2_mark = private constant [3 x i8] c"::\00"
@v2_mount = private constant [15 x i8] c"/sys/fs/cgroup\00"
@v2_limit = private constant [9 x i8] c"/cpu.max\00"
@v1_last = private constant [5 x i8] c"cpu:\00"
@v1_among = private constant [5 x i8] c"cpu,\00"
@v1_mount = private constant [19 x i8] c"/sys/fs/cgroup/cpu\00"
@v1_quota = private constant [18 x i8] c"/cpu.cfs_quota_us\00"
@v1_period = private constant [19 x i8] c"/cpu.cfs_period_us\00"
@omp_places = private constant [19 x i8] c"omp_get_num_places\00"
@omp_size = private constant [24 x i8] c"omp_get_place_num_procs\00"
@omp_members = private constant [23 x i8] c"omp_get_place_proc_ids\00"

declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)
declare i32 @__sched_cpucount(i64, ptr)
declare extern_weak ptr @dlsym(ptr, ptr) ; weak, so that an older C library needs no -ldl
declare ptr @fopen(ptr, ptr)
declare i32 @fclose(ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare ptr @strstr(ptr, ptr)
declare ptr @strrchr(ptr, i32)

define internal i32 @processors() #0 {
  %set = alloca [1024 x i8], align 8
  call void @llvm.memset.p0.i64(ptr %set, i8 0, i64 1024, i1 false)
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %set)
  call void @add_openmp_places(ptr %set)
  call void @llvm.memcpy.p0.p0.i64(ptr @allowed, ptr %set, i64 1024, i1 false)
  %count = call i32 @__sched_cpucount(i64 1024, ptr %set)
  %quota = call i32 @cpu_quota(ptr @nothing)
  %least = call i32 @llvm.umin.i32(i32 %count, i32 %quota)
  ret i32 %least
}

; A new thread inherits the CPUs of its creator, which may be pinned to one.
define internal void @unpin() #0 {
  call i32 @sched_setaffinity(i32 0, i64 1024, ptr @allowed)
  ret void
}

; Under OMP_PROC_BIND, OpenMP pins the main thread to its first place. Its places are the CPUs that the process had.
define internal void @add_openmp_places(ptr %set) #0 {
entry:
  %members = alloca [8192 x i32]
  %can_look = icmp ne ptr @dlsym, null
  br i1 %can_look, label %look, label %done
look:
  %count_places = call ptr @dlsym(ptr null, ptr @omp_places)
  %has_openmp = icmp ne ptr %count_places, null
  br i1 %has_openmp, label %ask, label %done
ask:
  %count_members = call ptr @dlsym(ptr null, ptr @omp_size)
  %list_members = call ptr @dlsym(ptr null, ptr @omp_members)
  %places = call i32 %count_places()
  br label %next_place
next_place:
  %left = phi i32 [%places, %ask], [%place, %next_member]
  %place = sub i32 %left, 1
  %has_place = icmp sge i32 %place, 0
  br i1 %has_place, label %list, label %done
list:
  %size = call i32 %count_members(i32 %place)
  call void %list_members(i32 %place, ptr %members)
  br label %next_member
next_member:
  %unread = phi i32 [%size, %list], [%n, %add]
  %n = sub i32 %unread, 1
  %has_member = icmp sge i32 %n, 0
  br i1 %has_member, label %add, label %next_place
add:
  %member = getelementptr i32, ptr %members, i32 %n
  %cpu = load i32, ptr %member
  %eighth = lshr i32 %cpu, 3
  %index = and i32 %eighth, 1023
  %address = getelementptr i8, ptr %set, i32 %index
  %position = trunc i32 %cpu to i8
  %bit = call i8 @llvm.fshl.i8(i8 1, i8 1, i8 %position)
  %old = load i8, ptr %address
  %new = or i8 %old, %bit
  store i8 %new, ptr %address
  br label %next_member
done:
  ret void
}

; The CPUs' worth of time that the process's control groups grant, rounded up, or -1. Every path starts with %root.
; A line of /proc/self/cgroup reads "0::/group" in version 2, and "4:cpu,cpuacct:/group" in version 1.
define internal i32 @cpu_quota(ptr %root) #0 {
entry:
  %controllers = alloca [256 x i8]
  %group = alloca [4000 x i8]
  %folder = alloca [4096 x i8]
  %file = call ptr @open_in(ptr %root, ptr @own_groups)
  %is_open = icmp ne ptr %file, null
  br i1 %is_open, label %read, label %unknown
read:
  %least = phi i32 [-1, %entry], [%least, %classify], [%lower, %visit]
  %fields = call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @group_line, ptr %controllers, ptr %group)
  %has_line = icmp eq i32 %fields, 2
  br i1 %has_line, label %classify, label %done
classify:
  %is_v2 = call i1 @contains(ptr %controllers, ptr @v2_mark)
  %is_last = call i1 @contains(ptr %controllers, ptr @v1_last)
  %is_among = call i1 @contains(ptr %controllers, ptr @v1_among)
  %is_v1 = or i1 %is_last, %is_among
  %limits_time = or i1 %is_v1, %is_v2
  %mount = select i1 %is_v2, ptr @v2_mount, ptr @v1_mount
  br i1 %limits_time, label %visit, label %read
visit: ; the group and all above it; a container may see only its own, at the top
  %so_far = phi i32 [%least, %classify], [%lower, %ascend]
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %folder, i64 4096, ptr @joined, ptr %root, ptr %mount, ptr %group)
  %quota = call i32 @quota_in(ptr %folder)
  %lower = call i32 @llvm.umin.i32(i32 %so_far, i32 %quota)
  %slash = call ptr @strrchr(ptr %group, i32 47)
  %has_parent = icmp ne ptr %slash, null
  br i1 %has_parent, label %ascend, label %read
ascend:
  store i8 0, ptr %slash
  br label %visit
done:
  call i32 @fclose(ptr %file)
  ret i32 %least
unknown:
  ret i32 -1
}

; Version 2 keeps the quota and its period in one file, and version 1 in two. No limit is "max" or -1.
define internal i32 @quota_in(ptr %folder) #0 {
entry:
  %time.address = alloca i64
  %period.address = alloca i64
  store i64 0, ptr %time.address
  store i64 0, ptr %period.address
  call void @read_numbers(ptr %folder, ptr @v2_limit, ptr %time.address, ptr %period.address)
  call void @read_numbers(ptr %folder, ptr @v1_quota, ptr %time.address, ptr %time.address)
  call void @read_numbers(ptr %folder, ptr @v1_period, ptr %period.address, ptr %period.address)
  %time = load i64, ptr %time.address
  %period = load i64, ptr %period.address
  %smaller = call i64 @llvm.smin.i64(i64 %time, i64 %period)
  %is_limited = icmp sgt i64 %smaller, 0
  br i1 %is_limited, label %divide, label %unlimited
divide:
  %less = sub i64 %time, 1
  %whole = udiv i64 %less, %period
  %capped = call i64 @llvm.umin.i64(i64 %whole, i64 65535)
  %narrow = trunc i64 %capped to i32
  %count = add i32 %narrow, 1
  ret i32 %count
unlimited:
  ret i32 -1
}

; What the file does not hold is left as it was.
define internal void @read_numbers(ptr %folder, ptr %name, ptr %first, ptr %second) #0 {
entry:
  %file = call ptr @open_in(ptr %folder, ptr %name)
  %is_open = icmp ne ptr %file, null
  br i1 %is_open, label %read, label %done
read:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @two_numbers, ptr %first, ptr %second)
  call i32 @fclose(ptr %file)
  br label %done
done:
  ret void
}

define internal ptr @open_in(ptr %folder, ptr %name) #0 {
  %path = alloca [4096 x i8]
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %path, i64 4096, ptr @joined, ptr %folder, ptr %name, ptr @nothing)
  %file = call ptr @fopen(ptr %path, ptr @reading)
  ret ptr %file
}

define internal i1 @contains(ptr %text, ptr %part) #0 {
  %place = call ptr @strstr(ptr %text, ptr %part)
  %is_there = icmp ne ptr %place, null
  ret i1 %is_there
}
