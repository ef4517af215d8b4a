#!/usr/bin/env bash
# Trains a large model on night, weather and day, a smaller one that it teaches, and one on COCO alone.
# It wants a CUDA card. Run it again to resume.
#
#   recipes/train.sh FOLDER OUT      FOLDER holds exdark, dawn and coco-people
set -euo pipefail
data=$1 out=$2 recipes=$(dirname "$0")
mixture=(
    "$data/exdark" "$data/dawn" "$data/coco-people" --weights 1,1.5,1.25
    --classes Bicycle,Boat,Bottle,Bus,Car,Cat,Chair,Cup,Dog,Motorbike,People,Table,Truck
)
train() { gloam train --preset large --config "$recipes/$1.toml" --out "$out/$1" --resume "${@:2}"; }

train large "${mixture[@]}"
train default "${mixture[@]}" --teacher "$out/large"
train coco "$data/coco-people"
