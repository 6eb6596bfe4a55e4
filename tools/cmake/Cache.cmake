# Where tools/setup.sh keeps what it downloads.

if("$ENV{XDG_CACHE_HOME}" STREQUAL "")
    set(CUALLOC_CACHE $ENV{HOME}/.cache/cualloc)
else()
    set(CUALLOC_CACHE $ENV{XDG_CACHE_HOME}/cualloc)
endif()
