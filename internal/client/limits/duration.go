package limits

import "time"

// LongestDuration bounds every setting that is a duration. It is far enough from
// the integer limit that no sum or share of such settings overflows.
const LongestDuration = 10 * 365 * 24 * time.Hour
