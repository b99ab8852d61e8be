// Each verb declares its arguments, parses them, does its job and returns the exit status.
#pragma once

#include "cli/arguments.h"

namespace torchpulse {

int run_verb(Arguments& arguments);
int report_verb(Arguments& arguments);
int runs_verb(Arguments& arguments);
int delete_verb(Arguments& arguments);
int export_verb(Arguments& arguments);
int compare_verb(Arguments& arguments);
int top_verb(Arguments& arguments);
int serve_verb(Arguments& arguments);
int tune_verb(Arguments& arguments);
int check_verb(Arguments& arguments);
int doctor_verb(Arguments& arguments);
int bench_verb(Arguments& arguments);
int replay_verb(Arguments& arguments);
int attach_verb(Arguments& arguments);
int confine_verb(Arguments& arguments);
int sensor_process_verb(Arguments& arguments);

}  // namespace torchpulse
