package subscriber

// Err returns the failure that has ended the subscriber, if any. It is how a
// subscriber that only acks, and so never calls Take, hears of one.
func (s *Subscriber) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reported = s.reported || s.failure != nil
	return s.failure
}
