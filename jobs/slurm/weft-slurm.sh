# shellcheck shell=bash
# Keeps a Slurm job going until its run is done. A batch script sources this before it changes its arguments, and ends in
#
#   weft_supervise RUN_DIR requeue|chain LAUNCHER... weft-train ...
#
# With requeue, the job puts itself back in the queue. With chain, it first submits a copy of itself, which runs only if
# this one fails or stops early. WEFT_ATTEMPTS (3) is how many launches in a row may make no step, or fail alike.
#
# The functions below share weft_supervise's variables.

weft_script=("$0" "$@")
weft_folder=$PWD
weft_launcher=
weft_signal=

weft_say() { printf 'weft-slurm: %s\n' "$*" >&2; }

# Bash runs a trap only between commands or inside `wait`, so the launcher runs in the background. A launcher that
# gets TERM kills its ranks, so they get USR1 for that too.
weft_pass_on() {
  [[ $weft_signal == TERM ]] || weft_signal=$1
  [[ -z $weft_launcher ]] || kill -USR1 "$weft_launcher" 2>/dev/null || true
}
trap 'weft_pass_on USR1' USR1
trap 'weft_pass_on TERM' TERM

weft_end() {
  weft_say "$2"
  [[ -z $next ]] || scancel "$next"
  rm -f -- "$record"
  exit "$1"
}

# What a run's launches hand on to each other, one value a line.
weft_keep_record() {
  printf '%s\n' "$position" "$idle" "$repeats" "$last_failure" "$last_launch" "$strikes" >"$record"
}

weft_read_record() {
  [[ ! -f $record ]] || { read -r position; read -r idle; read -r repeats; read -r last_failure; read -r last_launch; read -r strikes; } <"$record" || true
  [[ $idle =~ ^[0-9]+$ && $repeats =~ ^[0-9]+$ ]] || idle=0 repeats=0
}

# Prints the newest checkpoint's step and, if the log goes beyond that, a checksum of its last line. That line has a
# time in it, so it differs even if a launch ends at the step where the last one did.
weft_position() {
  local file saved=0 line
  for file in "$run"/checkpoints/step-*.h5; do
    [[ ! $file =~ step-([0-9]+)\.h5$ ]] || saved=$((10#${BASH_REMATCH[1]}))
  done
  line=$(tail -n 2 -- "$run/metrics.jsonl" 2>/dev/null | grep '}$' | tail -n 1) || true
  if [[ $line =~ \"step\":\ ?([0-9]+) ]] && ((BASH_REMATCH[1] > saved)); then
    echo "$saved $(cksum <<<"$line")"
  else
    echo "$saved"
  fi
}

# Takes in how the last launch ended: after it or, if its node failed, before the next.
weft_settle() {
  local now first='' hosts='' message='' host
  now=$(weft_position)
  if [[ $now != "$position" && ($now == *' '* || $now != "${position%% *}") ]]; then idle=0; fi
  [[ ${now%% *} == "${position%% *}" ]] || repeats=0
  position=$now
  [[ -n $last_launch ]] || return 0
  [[ ! -f $run/failure.txt ]] || { read -r first; read -r hosts; message=$(cat); } <"$run/failure.txt" || true
  [[ $first == "weft launch: $last_launch" ]] || hosts='' message=''
  hosts=${hosts#hosts at fault:}
  last_launch=
  [[ -z $hosts && $message != *'has hung'* ]] || weft_say "the launch failed: ${message#weft-train: }"
  [[ $message != *'has hung'* ]] || message=
  # A fault such as a loss that is not finite comes again after the same steps.
  if [[ -n $message && $(cksum <<<"$message") == "$last_failure" ]]; then ((++repeats)); else repeats=$((${#message} > 0)); fi
  last_failure=$(cksum <<<"$message")
  read -ra hosts <<<"$hosts"
  for host in "${hosts[@]}"; do
    [[ ! $host =~ ^[A-Za-z0-9._-]+$ ]] || strikes+=" $host"
  done
}

# A launch that made no step and left no word counts against those of its hosts that have failed before. One that has
# crashed may keep the sockets of this job's last step, and then never starts its rank.
weft_suspect_again() {
  local host
  if ((idle == 0)) || grep -qsx "weft launch: $SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}" -- "$run/failure.txt"; then return 0; fi
  for host in $(tr ' ' '\n' <<<"$strikes" | sort | uniq -u); do
    if scontrol show hostnames "${SLURM_JOB_NODELIST:-}" | grep -qxF -- "${host%%.*}"; then strikes+=" $host"; fi
  done
}

weft_give_up_if_stuck() {
  ((idle < most)) || weft_end 1 "giving up after $idle launches without a step; the log above has the cause"
  ((repeats < most)) || weft_end 1 "giving up after $repeats launches that failed alike; the log above has the cause"
}

# Keeps a waiting job off the hosts that have failed twice, as far as its partition has others.
weft_exclude_from() {
  local nodes excluded host node added=
  [[ -n $strikes ]] || return 0
  nodes=$(sinfo --noheader --Node --partition="${SLURM_JOB_PARTITION:-}" --format='%N %n' | sort -u)
  excluded=$(scontrol show hostnames "$(squeue --noheader --jobs="$1" --format=%x)")
  for host in $(tr ' ' '\n' <<<"$strikes" | sort | uniq -d); do
    node=$(awk -v host="$host" '{ split(host, a, "."); split($2, b, ".") } $1 == a[1] || b[1] == a[1] { print $1; exit }' <<<"$nodes")
    if [[ -z $node ]] || grep -qxF -- "$node" <<<"$excluded"; then continue; fi
    if (($(cut -d ' ' -f 1 <<<"$nodes" | grep -cvxF -- "$node${excluded:+$'\n'$excluded}") < ${SLURM_JOB_NUM_NODES:-1})); then
      weft_say "$node has failed twice, but the partition has too few nodes to leave it out"
    else
      excluded=$node${excluded:+$'\n'$excluded} added+=" $node"
    fi
  done
  [[ -n $added ]] || return 0
  if scontrol update JobId="$1" ExcNodeList="${excluded//$'\n'/,}"; then
    weft_say "leaving out$added, which failed twice"
  fi
}

# Prints the id of a copy of this job that waits for it.
weft_submit_next() {
  local id
  id=$(cd "$weft_folder" && WEFT_FIRST_JOB=${WEFT_FIRST_JOB:-$SLURM_JOB_ID} sbatch --parsable --kill-on-invalid-dep=yes \
    --dependency="$1:$SLURM_JOB_ID" "${weft_script[@]}") && echo "${id%%;*}"
}

# Prints what Slurm has done with this job: nothing; requeued; cut, by its time limit, a preemption or a node; cancelled.
weft_fate() {
  local shown
  shown=$(scontrol show job "$SLURM_JOB_ID" | grep -E '^ *(JobState|Requeue|Preempt[A-Za-z]*)=') || true
  if [[ $shown =~ Restarts=([0-9]+) ]] && ((BASH_REMATCH[1] > ${SLURM_RESTART_COUNT:-0})); then
    echo requeued
  elif [[ $shown =~ JobState=(TIMEOUT|PREEMPTED|NODE_FAIL)|Reason=(TimeLimit|NodeDown)|PreemptTime=[0-9] ]]; then
    echo cut
  elif [[ $weft_signal == TERM || $shown =~ JobState=(COMPLETING|CANCELLED) ]]; then
    echo cancelled
  else
    echo nothing
  fi
}

weft_come_back() {
  [[ -z $next ]] || return 0
  if [[ $1 == requeued ]]; then
    next=$SLURM_JOB_ID
  elif [[ $way == requeue ]] && scontrol requeue "$SLURM_JOB_ID"; then
    next=$SLURM_JOB_ID
    weft_say "requeued $2"
  else
    next=$(weft_submit_next afterany) || weft_say "cannot requeue or submit"
  fi
}

# Whether this launch's first rank has taken the run's folder, and not let it go. It sets `count` and `timeout`.
weft_holds_folder() {
  local job restarts
  [[ -f $run/.owner ]] && read -r count timeout job restarts _ <"$run/.owner" && [[ $job.$restarts == "$last_launch" ]]
}

# Ends a launcher that stays after its ranks have gone, as one does that waits for a host which is off the network.
weft_watch() {
  local last='' silent=0 signal
  trap '' USR1 TERM
  while sleep 1 && ! grep -qsx "weft launch: $last_launch" -- "$run/failure.txt"; do
    kill -0 "$weft_launcher" || return 0
    weft_holds_folder || continue
    if [[ $count == "$last" ]]; then ((++silent)); else silent=0; fi
    last=$count
    [[ ! $timeout =~ ^[0-9]+$ ]] || ((silent < timeout + 18)) || break
  done
  for signal in 0 0 0 0 0 TERM 0 KILL; do
    sleep 1
    kill -"$signal" "$weft_launcher" || return 0
  done
}

weft_supervise() {
  local run=$1 way=$2 most=${WEFT_ATTEMPTS:-3} next='' status=0 fate='' watcher count timeout
  local position='' idle=0 repeats=0 last_failure='' last_launch='' strikes=''
  shift 2
  [[ -n ${SLURM_JOB_ID:-} ]] || { weft_say "this is a batch script; submit it with sbatch"; exit 2; }
  mkdir -p -- "$run" || exit 1
  local record=$run/.attempts-${WEFT_FIRST_JOB:-$SLURM_JOB_ID}

  weft_read_record
  weft_settle
  weft_give_up_if_stuck
  # A launch is counted before it starts, since a node that fails leaves no time to count it after.
  ((++idle))
  last_launch=$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}
  weft_keep_record || weft_end 1 "cannot write in $run; check its disk"
  [[ $way != chain ]] || next=$(weft_submit_next afternotok) || weft_say "no next job is queued"
  [[ -z $next ]] || weft_exclude_from "$next"

  if [[ $weft_signal != TERM ]]; then
    "$@" &
    weft_launcher=$!
    weft_watch >/dev/null 2>&1 &
    watcher=$!
    disown "$watcher"
    # A trap ends `wait` early, and `wait` still knows the status of a launcher that has gone.
    while kill -0 "$weft_launcher" 2>/dev/null; do
      # Slurm may kill this script before the ranks have saved, so its return is settled first.
      if [[ $weft_signal == TERM && -z $fate ]]; then
        trap '' TERM
        fate=$(weft_fate)
        [[ $fate == cancelled ]] || weft_come_back "$fate" "at the end of its allocation"
      fi
      wait "$weft_launcher" || true
    done
    wait "$weft_launcher" || status=$?
    kill -KILL "$watcher" 2>/dev/null || true
  fi
  # A requeue sends TERM to all of the job's processes, and so to the commands that follow it.
  trap '' TERM
  [[ -n $fate ]] || fate=$(weft_fate)
  # srun may exit with 0 when a node fails under it.
  if [[ -n $weft_launcher ]] && ((status == 0)); then
    [[ $fate == requeued ]] || weft_holds_folder || weft_end 0 "the run is done"
  fi

  # srun's status is that of any rank, so the reason comes from the run's own record.
  if [[ ! $run/status.json -ot $record ]] && grep -qs '"reason":"stop file"' -- "$run/status.json"; then
    weft_end 0 "stopped by the stop file; submit the script again to go on"
  fi
  ((status != 2)) || weft_end 2 "the job was refused; mend what it says above, and submit it again"
  [[ $fate != cancelled ]] || weft_end 75 "cancelled"
  weft_settle
  [[ $fate != nothing ]] || ((status == 75)) || weft_suspect_again
  weft_give_up_if_stuck
  weft_keep_record || true
  weft_come_back "$fate" "after status $status"
  [[ -n $next ]] || weft_end 1 "the run is not done; submit the script again"
  weft_exclude_from "$next"
  [[ $next == "$SLURM_JOB_ID" ]] || weft_say "job $next goes on after status $status"
  exit $((status == 0 ? 75 : status))
}
