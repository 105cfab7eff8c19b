package resourceset

import (
	"crypto/sha256"
	"encoding/binary"
	"time"
)

// lastSlot returns the latest time, up to now, at which a cluster was to be
// resynced. Its name picks its place in the interval, so the fleet is spread
// out, and a restart neither causes a burst nor puts anything off.
func lastSlot(cluster string, interval time.Duration, now time.Time) time.Time {
	sum := sha256.Sum256([]byte(cluster))
	offset := time.Duration(binary.BigEndian.Uint64(sum[:])>>1) % interval
	return now.Add(-offset).Truncate(interval).Add(offset)
}

func (e *edition) resyncDue(cluster string, now time.Time) bool {
	if e.resync == 0 {
		return false
	}
	slot := lastSlot(cluster, e.resync, now)
	return slot.After(e.born) && slot.After(e.ledger.lastResync(cluster))
}

func (e *edition) untilResync(cluster string, now time.Time) time.Duration {
	return lastSlot(cluster, e.resync, now).Add(e.resync).Sub(now)
}
