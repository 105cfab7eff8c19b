package plan

import (
	"crypto/sha256"
	"encoding/binary"
	"time"
)

// LastResync returns the latest time, up to now, at which a cluster was to be resynced.
// Its name picks its place in the interval, so the fleet is spread out, and a restart
// neither causes a burst nor puts anything off.
func LastResync(cluster string, interval time.Duration, now time.Time) time.Time {
	sum := sha256.Sum256([]byte(cluster))
	offset := time.Duration(binary.BigEndian.Uint64(sum[:])>>1) % interval
	return now.Add(-offset).Truncate(interval).Add(offset)
}

// NextResync returns the first such time after now.
func NextResync(cluster string, interval time.Duration, now time.Time) time.Time {
	return LastResync(cluster, interval, now).Add(interval)
}
