path: null
size: auto
split_seed: 0
cache: ${oc.env:XDG_CACHE_HOME,'~/.cache'}/inception-nas
