#!/usr/bin/env bash
# Qwen3.5-4B on LIBERO, on three GPUs. NOT RUN. docs/training.md describes it.
# Needs: pip install ".[train-vision]" "trl[vllm]" && capgym tasks fetch libero && capgym tasks fetch libero-pro
set -euo pipefail
out=${1:-runs/libero-qwen}
export MUJOCO_GL=egl MUJOCO_EGL_DEVICE_ID=2

capgym collect libero-90 --seeds 0-19 --faults 0.05 --fatal-faults 0.01 --workers 32 --out "$out/data"
capgym train critic "$out/data" --out "$out/critic"
CUDA_VISIBLE_DEVICES=0,1 accelerate launch --num_processes 2 -m capgym train sft "$out/data" \
  --model Qwen/Qwen3.5-4B --lora 64 --epochs 2 --batch 16 --out "$out/sft"

CUDA_VISIBLE_DEVICES=1 trl vllm-serve --model "$out/sft" --dtype float32 --host 127.0.0.1 --port 8000 &
server=$!
trap 'kill $server 2>/dev/null || true' EXIT
CUDA_VISIBLE_DEVICES=0 capgym train rl libero-90 --seeds 20-49 --model "$out/sft" --critic "$out/critic" \
  --vllm http://127.0.0.1:8000 --lora 64 --learning-rate 1e-5 --steps 300 --scenes 8 --group 4 --max-tokens 768 \
  --workers 32 --out "$out/rl"
kill $server

for stage in sft rl; do
  CUDA_VISIBLE_DEVICES=0 capgym bench libero-spatial libero-object libero-goal libero-10 libero-pro widowx \
    --seeds 0-9 --model "$out/$stage" --max-tokens 768 --workers 32 --out "$out/test-$stage"
done
capgym report "$out/test-sft" "$out/test-rl" --out "$out/comparison.html"
