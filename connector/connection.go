package connector

// Connection says how to reach Pub/Sub. The zero value uses the emulator that
// PUBSUB_EMULATOR_HOST names when the pipeline is built, or else the global
// endpoint over TLS with Application Default Credentials.
//
// It travels to workers with the pipeline, so it holds no secret.
type Connection struct {
	// Emulator is the HOST:PORT of an emulator, reached in plain text and
	// without credentials. It excludes the other fields.
	Emulator string `json:"emulator,omitempty"`

	// Endpoint replaces the global endpoint, as in
	// "europe-west1-pubsub.googleapis.com:443".
	Endpoint string `json:"endpoint,omitempty"`

	// CredentialsFile is the path, on each worker, of a credentials file in
	// Google's JSON format.
	CredentialsFile string `json:"credentialsFile,omitempty"`
}
