#!/usr/bin/env bash
# The whole pipeline on two cores. After an interruption it goes on.
set -euo pipefail
here=$(dirname "$0")
out=${1:-runs/train-demo}
base=HuggingFaceTB/SmolLM2-135M-Instruct
tasks=(capbench/restack tabletop/pick-named tabletop/move-near)
interface=(--level brief --no-images --turns 4)
# Stages run side by side, which is faster than threads within one.
export OMP_NUM_THREADS=1

test_policy() {
  capgym bench "${tasks[@]}" --seeds 6000-6069 --no-video --workers 1 --out "$out/$1" "${@:2}"
}

improve() {
  capgym train rl "${tasks[@]}" --model "$out/models/sft" --out "$out/models/$1" --steps 36 --scenes 4 --group 4 \
    --learning-rate 1e-4 --max-tokens 24 --micro-batch 8 --workers 1 --save-every 3 "${@:2}"
  test_policy "$1" --model "$out/models/$1" --max-tokens 24
}

# Beside the rest, in a process group of its own, so that it can be ended with this script.
lane() {
  set -m
  "$@" </dev/null &
  set +m
  lanes+=("-$!")
}

lanes=()
trap 'kill -- "${lanes[@]}" 2>/dev/null || true' EXIT
# It has learnt no interface, so it gets the manual, and room for longer replies.
lane test_policy base --model $base --local "${interface[@]}" --max-tokens 48
capgym collect "${tasks[@]}" "${interface[@]}" --seeds 0-26 --faults 0.1 --fatal-faults 0.03 \
  --student-prompt "$here/brief-prompt.txt" --out "$out/data"
capgym train critic "$out/data" --out "$out/models/critic"
capgym train sft "$out/data" --model $base --out "$out/models/sft" --learning-rate 1e-3 --batch 4 --micro-batch 4

lane improve grpo --outcome-weight 1
lane test_policy sft --model "$out/models/sft" --max-tokens 24
# The teacher's critic expects success, and would mislead a student that mostly fails. RL fits its own.
improve rl
for group in "${lanes[@]}"; do wait "${group#-}"; done

capgym report "$out/rl" --critic "$out/models/rl" >/dev/null
capgym report "$out/base" "$out/sft"
capgym report "$out/sft" "$out/rl" "$out/grpo" --out "$out/comparison.html"
capgym report "$out/grpo" "$out/rl"
