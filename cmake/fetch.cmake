# Two ways to get a library that is not installed. Both write only under _deps in the build folder, and need no root.

set(torchpulse_deps "${CMAKE_BINARY_DIR}/_deps")

# Runs a command in `folder`, and sets `ok`. What a failed command said is kept for torchpulse_missing().
function(torchpulse_attempt ok folder)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${folder}" RESULT_VARIABLE status OUTPUT_QUIET
                  ERROR_VARIABLE errors TIMEOUT 300)
  if(status EQUAL 0)
    set(${ok} TRUE PARENT_SCOPE)
  else()
    list(JOIN ARGN " " command)
    string(REPLACE "\n" "\n    " errors "${errors}")
    set_property(GLOBAL APPEND_STRING PROPERTY torchpulse_attempts "\n  ${command}: ${status}\n    ${errors}")
    set(${ok} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Stops the build, with what was tried and the command that installs `what`.
function(torchpulse_missing what remedy)
  get_property(attempts GLOBAL PROPERTY torchpulse_attempts)
  message(FATAL_ERROR "${what} is not installed and cannot be fetched.${attempts}\nRun:\n  ${remedy}")
endfunction()

# Gives apt package lists of its own, since the system's may be empty or stale and only root can renew them.
# The sources and the keys that sign them are the system's.
function(torchpulse_update_apt_lists apt)
  get_property(updated GLOBAL PROPERTY torchpulse_apt_updated)
  if(updated)
    return()
  endif()
  set_property(GLOBAL PROPERTY torchpulse_apt_updated TRUE)
  file(MAKE_DIRECTORY "${apt}/lists/partial" "${apt}/cache/archives/partial")
  # The system's hooks would act on the system's own lists.
  file(WRITE "${apt}/apt.conf"
       "Dir::State::Lists \"${apt}/lists\";\n"
       "Dir::Cache \"${apt}/cache\";\n"
       "Acquire::Languages \"none\";\n"
       "#clear APT::Update::Pre-Invoke;\n"
       "#clear APT::Update::Post-Invoke;\n"
       "#clear APT::Update::Post-Invoke-Success;\n")
  # One broken source fails the update, but the others may still have the package.
  torchpulse_attempt(ignored "${apt}" apt-get -c apt.conf update)
endfunction()

# Unpacks the distribution's `package`, if it is of release `oldest` or later. `result` is the folder that stands for
# "/", or empty.
function(torchpulse_unpack_package result package oldest)
  set(${result} "" PARENT_SCOPE)
  set(root "${torchpulse_deps}/${package}")
  if(NOT EXISTS "${root}")
    find_program(dpkg_deb dpkg-deb NO_CACHE)
    if(NOT dpkg_deb OR NOT CMAKE_HOST_SYSTEM_NAME STREQUAL Linux OR CMAKE_CROSSCOMPILING)
      return()
    endif()
    message(STATUS "Unpacking the package ${package} into the build folder")
    set(apt "${torchpulse_deps}/apt")
    set(download "${apt}/download")
    file(REMOVE_RECURSE "${download}")
    file(MAKE_DIRECTORY "${download}")
    torchpulse_update_apt_lists("${apt}")
    torchpulse_attempt(ok "${download}" apt-get -c ../apt.conf download ${package})
    file(GLOB archive RELATIVE "${download}" "${download}/*.deb")
    if(NOT ok OR NOT archive)
      return()
    endif()
    # A file is named PACKAGE_VERSION_ARCHITECTURE.deb, and "%3a" ends the epoch of a version that has one.
    string(REGEX REPLACE "^[^_]+_([0-9]+%3a)?([0-9.]+).*" "\\2" release "${archive}")
    if(release VERSION_LESS oldest)
      set_property(GLOBAL APPEND_STRING PROPERTY torchpulse_attempts "\n  ${package} ${release} is older than ${oldest}")
      return()
    endif()
    torchpulse_attempt(ok "${download}" "${dpkg_deb}" --extract "${archive}" root)
    if(NOT ok)
      return()
    endif()
    file(RENAME "${download}/root" "${root}")
  endif()
  set(${result} "${root}" PARENT_SCOPE)
endfunction()

# Checks out one commit of a repository. Unlike a tag, a commit cannot be made to stand for other code. `result` is the
# folder, or empty.
function(torchpulse_fetch_commit result url commit)
  set(${result} "" PARENT_SCOPE)
  set(source "${torchpulse_deps}/${commit}")
  if(NOT EXISTS "${source}")
    message(STATUS "Fetching ${url} at ${commit}")
    set(partial "${source}.partial")
    file(REMOVE_RECURSE "${partial}")
    file(MAKE_DIRECTORY "${partial}")
    foreach(step "init" "fetch;--depth=1;${url};${commit}" "checkout;--detach;${commit}")
      # Named outright, so that a GIT_DIR in the environment cannot lead to another repository.
      torchpulse_attempt(ok "${partial}" git --git-dir=.git --work-tree=. ${step})
      if(NOT ok)
        return()
      endif()
    endforeach()
    file(RENAME "${partial}" "${source}")
  endif()
  set(${result} "${source}" PARENT_SCOPE)
endfunction()
