package machinedeployment

import "strings"

// stalledCondition is tether's own condition. It is present only while it is True.
const stalledCondition = "Stalled"

// A problem keeps a reconcile from doing its work.
type problem struct {
	reason  string
	message string
}

// combine returns one problem with the first reason and every message, or nil if there are none.
func combine(problems []problem) *problem {
	if len(problems) == 0 {
		return nil
	}
	var messages []string
	for _, p := range problems {
		messages = append(messages, p.message)
	}
	return &problem{reason: problems[0].reason, message: strings.Join(messages, "\n")}
}
