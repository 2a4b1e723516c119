// Package job says what the benchmark's contenders must do, so that all do the same.
package job

import (
	"strings"
	"time"
)

// The broker's resources.
const (
	Project           = "benchmark"
	InputSubscription = "projects/" + Project + "/subscriptions/input"
	OutputTopic       = "projects/" + Project + "/topics/output"
)

// KeyAttribute holds the key under which a message is counted.
const KeyAttribute = "region"

// Row is a count, in the JSON of the command's.
type Row struct {
	Key           string    `json:"key"`
	WindowStart   time.Time `json:"windowStart"`
	WindowEnd     time.Time `json:"windowEnd"`
	Count         int64     `json:"count"`
	WindowPart    string    `json:"windowPart"`
	WindowVersion int64     `json:"windowVersion"`
}

// The rivals get the connector's flow control.
const (
	OutstandingMessages = 20_000
	OutstandingBytes    = 64 << 20
)

// Token is as long as a real access token, since over TLS every call carries it.
var Token = strings.Repeat("t", 1024)

// Rival is the argument, in JSON, of the program that runs Google's client or bare RPCs.
type Rival struct {
	Address string
	TLS     bool
	Bare    bool

	// These are for Google's client. What is zero has the client's default.
	OneConnection bool
	BatchDelay    time.Duration
	Streams       int

	Step    Step
	Ordered bool
	// Window makes the job a count.
	Window time.Duration
	// Database is the URL for the step Insert.
	Database string
}
