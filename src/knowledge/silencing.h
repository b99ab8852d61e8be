// The comment by which a user silences findings on one line: `# torchpulse: ignore[sync-bound, slow-line]`.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace torchpulse {

// The ids that the comment on this line of Python names; none for a bare `ignore`, which stands for all. Absent if the
// line has no such comment.
std::optional<std::vector<std::string>> silencing_comment(std::string_view line);

std::string silencing_comment_text(const std::vector<std::string>& ids);

}  // namespace torchpulse
