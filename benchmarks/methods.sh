#!/usr/bin/env bash
# The tables of methods, UACR's ablation and PLF's rules in docs/results.md.
# Usage: benchmarks/methods.sh SOURCE TARGET TEST OUT [methods|uacr|plf]...
# Sweeps into one OUT share the stages that they have in common.
set -euo pipefail
folders=(--source "$1" --target "$2" --test "$3" --out "$4")
shift 4

sweep() {
  segshift sweep "${folders[@]}" --steps 200 --set model=deeplabv3plus-mobilenetv2 \
    --set speed.test_points=0 "$@"
}

methods() {
  sweep --recipe source-only --vary method=source-only,dacs --seeds 3
  sweep --recipe source-only --vary method=cutmix,cowmix,mic,cbst,mrkld,mrnet,r-mrnet,adaptsegnet,advent
}

uacr() {
  sweep --recipe source-only --vary method=mean-teacher,uacr --seeds 3
  sweep --recipe source-only --vary method=ua-mt
  local uacr=(--recipe source-only --set method=uacr)
  sweep "${uacr[@]}" --vary options.uncertainty_mask=false,true --vary options.class_out=false,true
  sweep "${uacr[@]}" --vary options.reading=log-classes,as-printed
  sweep "${uacr[@]}" --vary options.weight=3
}

plf() {
  sweep --recipe plf --vary fusion.rule=majority,certainty,priority,mean,pixel-vote,channel-wise,weighted
  sweep --recipe plf --vary fusion.threshold=0.5,0.7,0.99
}

for table in "$@"; do "$table"; done
