path: null
size: auto
split_seed: 0
top_up: auto
crop: auto
jitter: auto
cache: ${oc.env:XDG_CACHE_HOME,'~/.cache'}/inception-nas
