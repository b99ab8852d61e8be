#pragma once

#include "base/files.h"

namespace torchpulse {

// What a Sandbox, the process that confines itself, and torchpulse._sandbox share on disk. Writes in it are real.
struct SandboxFolder {
  fs::path root;

  fs::path temporary() const { return root / "t"; }  // short, since sockets are made below it
  fs::path results() const { return root / "results"; }
  fs::path programs() const { return root / "bin"; }       // first in the command's PATH
  fs::path caches() const { return root / "caches"; }      // the writable folders, each ended by a zero byte
  fs::path groups() const { return root / "groups"; }      // the command's process groups, one a line
  fs::path attached() const { return root / "attached"; }  // exists once a Python of the command has our plug-ins
  fs::path failure() const { return root / "failure"; }    // why the command was not started
  fs::path gap() const { return root / "gap"; }            // where private mounts refuse writes that should be copied
  fs::path python_copy() const { return root / "new"; }    // what Python wrote, when it is redirected
  fs::path view() const { return root / "view"; }          // of the mounts: the command's root folder
  fs::path layers() const { return root / "layers"; }      // of the mounts: what the command wrote
};

}  // namespace torchpulse
